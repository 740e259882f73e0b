import html
import json
import re
import shutil
from base64 import b64decode

import altair as alt
import numpy as np
import pytest
import vl_convert

import studyc
from studyc.api.running import Run
from studyc.reporting.catalogue import figures
from studyc.reporting.tables import compact
from tests.support.running import page_file, run_study, write_study
from tests.support.studies import HOSTILE, planted_study

pytestmark = pytest.mark.slow

RUNS = ["built_run", "planted_run", "games_run", "pairs_run", "hostile_run", "patching_run"]
RUNS += ["subspace_run", "circuit_run"]
OTHER_MINIMUMS = "Other minimum numbers of examples"


def page_of(folder):
    return page_file(folder).read_text("utf-8")


def charts(page):
    found = re.findall(r'class="chart" [^>]*><script type="application/json">(.*?)</script>', page)
    return [json.loads(text) for text in found]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def findings(folder):
    return text_of(" ".join(re.findall(r'(?s)<div class="said">(.*?)</div>', page_of(folder))))


def test_the_report_comes_from_the_database_alone(built_run, tmp_path):
    shutil.copy(built_run / "results.duckdb", tmp_path)
    page = studyc.report(tmp_path).read_text("utf-8")
    figures = re.findall(r'<figure id="(.*?)"', page)
    assert figures
    assert figures == re.findall(r'<figure id="(.*?)"', page_of(built_run))
    assert "t{u}{v}{n}" in page  # the study file


@pytest.mark.parametrize("run", RUNS)
def test_every_chart_is_valid_and_draws(run, request):
    specs = charts(page_of(request.getfixturevalue(run)))
    assert specs
    # Charts of one form differ only in their data.
    for spec in {
        json.dumps(spec.get("spec", spec.get("encoding"))): spec for spec in specs
    }.values():
        alt.Root.validate(spec | {"datasets": {}})
        assert re.search("mark-(symbol|rect) role-mark", vl_convert.vegalite_to_svg(spec))


@pytest.mark.parametrize("run", ["built_run", *RUNS[3:]])
def test_the_sql_under_each_table_gives_its_numbers(run, request):
    folder = request.getfixturevalue(run)
    figures = re.findall(r"(?s)<figure .*?</figure>", page_of(folder))
    assert sum("<th" in figure for figure in figures) >= 4
    for figure in figures:
        result = studyc.sql(folder, html.unescape(re.search(r"(?s)<pre>(.*?)</pre>", figure)[1]))
        assert result.rows
        if headings := [html.unescape(h) for h in re.findall(r"<th\b[^>]*>(.*?)</th>", figure)]:
            cells = re.findall(r"<td[^>]*>(?:<a [^>]*>)?(.*?)(?:</a>)?</td>", figure, re.DOTALL)
            table = compact(result)
            assert headings == table.columns
            assert list(map(html.unescape, cells)) == [text for row in table.rows for text in row]
            assert table.shared in html.unescape(figure)


@pytest.mark.parametrize(
    ("run", "present", "absent"),
    [
        ("built_run", ["Ablation by layer", "Answers"], ["Trained probes", OTHER_MINIMUMS]),
        ("planted_run", [OTHER_MINIMUMS], ["Ablation by layer", "Answers"]),
        ("games_run", ["Similarity by distance on the grid", "Edits: edit"], ["The four claims"]),
        ("pairs_run", ["Embeddings", "Gram matrices"], ["Legal moves", "Transfer", "By layer"]),
    ],
)
def test_sections_appear_only_for_what_was_run(run, present, absent, request):
    headings = set(re.findall(r"<h[23][^>]*>(.*?)</h", page_of(request.getfixturevalue(run))))
    assert headings >= set(present)
    assert headings.isdisjoint(absent)


def test_the_opening_sentences_and_the_funnel_follow_the_verdicts(planted_run):
    cells = studyc.sql(planted_run, "FROM verdicts").records()

    def counts(column, *passing):
        found = [cell[column] for cell in cells if cell[column] not in (None, "undetermined")]
        return f"{sum(value in passing for value in found)} of {len(found)}"

    said = findings(planted_run)
    [p] = [
        cell
        for cell in cells
        if (cell["concept"], cell["layer"], cell["setting"]) == ("p", 3, "raw")
    ]
    [(z,)] = studyc.sql(
        planted_run, "SELECT z_score FROM strict_decodability WHERE cell = $cell", cell=p["cell"]
    ).rows
    assert "“p” is decodable at layer 3, lies on a circle" in said
    assert f"z = {z:.2f}" in said
    assert "used for the answer" not in said

    bars = studyc.figure(planted_run, "funnel").data["values"]
    labels = {(bar["panel"], bar["claim"]): bar["label"] for bar in bars}
    assert labels["the paper's rules", "a shape"] == counts("tier", "A", "B")
    assert labels["strict rules", "owned"] == counts("strict_ownership", "owned")


def test_the_opening_gives_the_score_that_validation_chose(pairs_run):
    query = "SELECT accuracy FROM trained_summary WHERE featured AND probe = 'tpr'"
    [(accuracy,)] = studyc.sql(pairs_run, query).rows
    assert re.search(rf"tpr[^·]*·.*?accuracy is {accuracy:.1%}.*?2 × 2", findings(pairs_run))


def test_the_map_tells_failing_from_not_being_asked(planted_run):
    tiles = studyc.figure(planted_run, "claims", setting="raw").data["values"]
    found = {(t["concept"], t["layer"], t["claim"]): t["outcome"] for t in tiles}
    assert len(found) == len(tiles) == 5 * 2 * 4
    assert found["p", 3, "decodability"] == "passes"
    assert found["p", 7, "decodability"] == found["twin", 3, "ownership"] == "fails"
    assert found["rare", 3, "decodability"] == found["word", 3, "shape"] == "no verdict"


def test_a_chart_keeps_more_rows_than_altair_allows_a_data_frame(planted_run):
    tile = studyc.figure(planted_run, "claims", setting="raw").data["values"][0]
    tiles = [tile | {"concept": f"c{n // 100}", "layer": n % 100} for n in range(6000)]
    spec = figures()["claims"].chart(tiles).to_dict()
    assert [len(rows) for rows in spec["datasets"].values()] == [6000]


def test_users_text_stays_text(hostile_run):
    page = page_of(hostile_run)
    assert "<img" not in page.split("<script>")[0]
    assert HOSTILE in findings(hostile_run)
    drawn = vl_convert.vegalite_to_svg(studyc.figure(hostile_run, "centroids").to_dict())
    assert f">{HOSTILE}0<" in html.unescape(drawn)


def test_a_figure_names_what_it_lacks(planted_run):
    for name, arguments, phrase in [
        ("funel", {}, "did you mean `funnel`"),
        ("claims", {}, "needs `setting`.*\n.*norm, raw"),
        ("funnel", {"prob": "x"}, "did you mean `probe`"),
        ("effects", {"cell": 1}, "nothing to show for cell=1"),
    ]:
        with pytest.raises(studyc.UserError, match=phrase):
            studyc.figure(planted_run, name, **arguments)


@pytest.mark.parametrize("name", ["spectrum", "removal", "shapes", "effects"])
def test_a_cells_figures_are_altair_charts(built_run, name):
    chart = studyc.figure(built_run, name, cell=1)
    assert isinstance(chart, alt.TopLevelMixin)
    assert "role-mark" in vl_convert.vegalite_to_svg(chart.properties(title="Mine").to_dict())
    assert figures()[name].draw.__doc__


@pytest.mark.parametrize("run", RUNS)
def test_what_is_read_has_plain_words(run, request):
    page = page_of(request.getfixturevalue(run)).split("<script>")[0]
    prose = text_of(
        re.sub(
            r"(?s)<(script|style|code|pre|details(?= class=.source))\b.*?</\1>",
            "",
            page,
        )
    )
    prose = prose.replace("The database calls those Tier A and Tier B", "")
    jargon = (
        r"(?i)\b(published|tier|alpha at an end|accounts?|floors?|fillers?|settings?|declin\w+)\b"
    )
    assert re.findall(jargon, prose) == []
    assert not re.search(r"\b(None|nan)\b", findings(request.getfixturevalue(run)))


def test_no_finding_is_dropped_and_a_probe_at_chance_is_not_bold(tmp_path):
    study = planted_study(tmp_path) | {
        "probes": {"means": {"type": "linear", "fit": "mean_difference"}}
    }
    lots = {f"lot{k}": {"value": f"(n + {k}) % 5 < 2", "unit": "none"} for k in range(5)}
    lots |= {f"again{k}": {"value": f"n == {k}", "unit": "none"} for k in range(5)}
    study["tasks"]["world"]["concepts"] = lots | {"q": {"unit": "none"}}
    page = page_of(run_study(write_study(tmp_path, study), out=tmp_path / "run").folder)
    items = re.findall(r'(?s)class="finding (\w+)">(.*?)</div>', page)
    count, first, *rest = [(outcome, "<b>" in text) for outcome, text in items]
    assert (count, first, len(rest)) == (("unclear", False), ("yes", True), 10)
    assert set(rest) <= {("no", False), ("unclear", False)}
    assert "2 more findings<" in page


def test_a_verdicts_figures_lie_on_its_side_of_the_threshold(built_run, planted_run):
    signs = {"decodable": "≥", "not decodable": "<", "active": "≥", "inactive": "<"}
    signs |= {"owned": "<", "inherited": "≥"}
    strict = {"decodable": "≤", "not decodable": ">", "active": "≤", "owned": "≥", "inherited": "<"}
    rows = [
        row
        for run in (built_run, planted_run)
        for row in studyc.sql(run, "FROM explained_claims WHERE verdict IS NOT NULL").records()
    ]
    assert len(rows) > 100
    for row in rows:
        assert row["grounds"] or row["verdict"] in ("undetermined", "not decodable"), row
        sign = (strict if row["rule"] == "strict" else signs).get(row["verdict"])
        assert not (sign and row["grounds"]) or f" {sign} " in row["grounds"], row


def test_a_circle_is_drawn_round_and_only_ordered_values_are_shaded(planted_run):
    points = studyc.figure(planted_run, "centroids").data["values"]
    ring = np.array(
        [
            [p["x"], p["y"]]
            for p in points
            if p["panel"].startswith("p,") and p["mark"] == "centroid"
        ]
    )
    assert np.ptp(np.linalg.norm(ring - ring.mean(0), axis=1)) < 0.1
    words = [point for point in points if point["panel"].startswith("word,")]
    assert {(point["along"], point["panel"].split("\n")[1]) for point in words} == {
        (None, "shape not tested")
    }


def test_the_methods_paragraph_has_the_runs_own_numbers(built_run):
    said = text_of(re.search(r'(?s)<p id="methods-text">(.*?)</p>', page_of(built_run))[1])
    assert "400 examples of the form “t{u}{v}{n}”" in said
    assert "at least 30 examples, with 100 shuffles" in said


def test_a_notebook_shows_each_finding_with_its_picture_and_runs_no_script(hostile_run):
    view = Run(hostile_run, None, 0, 0, 0)._repr_html_()
    pictures = re.findall(r'<img src="data:image/svg\+xml;base64,(.*?)"', view)
    assert len(pictures) == view.count("<hr>") == view.count("<img") == 4
    assert all(b64decode(picture).startswith(b"<svg") for picture in pictures)
    assert "<script" not in view
    assert f"“{HOSTILE}” is decodable" in html.unescape(view)


def test_a_ring_is_closed_and_has_every_label_outside_it(planted_run):
    [(ring,), (noise,)] = studyc.sql(
        planted_run, "SELECT cell FROM cells WHERE concept = 'p' AND setting = 'raw' ORDER BY layer"
    ).rows
    points = studyc.figure(planted_run, "plane", cell=ring).data["values"]
    assert all(point["is_ring"] and point["label"] for point in points)
    assert points[0]["x_share"] + points[0]["y_share"] > 0.95
    assert all(np.hypot(p["label_x"], p["label_y"]) > np.hypot(p["x"], p["y"]) for p in points)
    assert studyc.figure(planted_run, "decodability_by_layer", cell=noise).data["values"][1:]


def test_a_pivot_has_its_layers_in_order(planted_run):
    query = "PIVOT (SELECT unnest([11, 2, -1, 0]) AS layer) ON layer USING sum(layer)"
    result = studyc.sql(planted_run, query)
    assert (result.columns, result.rows) == (["-1", "0", "2", "11"], [(-1, 0, 2, 11)])

import html
import json
import re
import shutil

import altair as alt
import pytest
import vl_convert

import studyc
from studyc.reporting.catalogue import figures
from studyc.reporting.tables import shown
from tests.support import HOSTILE, page_file

pytestmark = pytest.mark.slow

RUNS = ["built_run", "planted_run", "games_run", "pairs_run", "hostile_run", "patching_run"]
RUNS += ["subspace_run"]


def page_of(folder):
    return page_file(folder).read_text("utf-8")


def charts(page):
    found = re.findall(r'"chart"><script type="application/json">(.*?)</script>', page)
    return [json.loads(text) for text in found]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def findings(folder):
    return text_of(re.search(r'(?s)<ul class="findings">(.*?)</ul>', page_of(folder))[1])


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
            cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", figure)]
            assert cells == [shown(row[h], h) for row in result.records() for h in headings]


@pytest.mark.parametrize(
    ("run", "present", "absent"),
    [
        ("built_run", ["Ablation by layer", "Answers"], ["Trained probes", "Other floors"]),
        ("planted_run", ["Other floors"], ["Ablation by layer", "Answers"]),
        ("games_run", ["Similarity by distance on the grid", "Edits: edit"], ["The four claims"]),
        ("pairs_run", ["Embeddings", "Gram matrices"], ["Legal moves", "Transfer", "By layer"]),
    ],
)
def test_sections_appear_only_for_what_was_run(run, present, absent, request):
    headings = set(re.findall(r"<h[23]>(.*?)</h", page_of(request.getfixturevalue(run))))
    assert headings >= set(present)
    assert headings.isdisjoint(absent)


def test_the_opening_sentences_and_the_funnel_count_the_verdicts(planted_run):
    cells = studyc.sql(planted_run, "FROM verdicts").records()

    def counts(column, *passing):
        found = [cell[column] for cell in cells if cell[column] not in (None, "undetermined")]
        return f"{sum(value in passing for value in found)} of {len(found)}"

    said = findings(planted_run)
    assert f"{sum(cell['decodable'] is True for cell in cells)} of 20 cells are decodable" in said
    assert "4 could not be tested, most often because fewer than two values" in said
    assert f"select a shape in {counts('tier', 'A', 'B')} cells" in said
    assert f"call {counts('ownership', 'owned')} shapes owned" in said
    assert f"{counts('strict_ownership', 'owned')} codes are owned" in said
    assert "causally" not in said

    bars = studyc.figure(planted_run, "funnel").data["values"]
    labels = {(bar["panel"], bar["claim"]): bar["label"] for bar in bars}
    assert labels["published rules", "a shape"] == counts("tier", "A", "B")
    assert labels["strict rules", "owned"] == counts("strict_ownership", "owned")


def test_the_opening_gives_the_score_that_validation_chose(pairs_run):
    query = "SELECT accuracy FROM trained_summary WHERE featured AND probe = 'tpr'"
    [(accuracy,)] = studyc.sql(pairs_run, query).rows
    assert f"probe tpr (2 × 2) reaches {accuracy:.1%}" in findings(pairs_run)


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
    assert f">{HOSTILE}7<" in html.unescape(drawn)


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

import json
import re
import shutil

import altair as alt
import pytest
import vl_convert

import studyc
from tests.support import changed, planted_study, write_study


def charts(page):
    return [json.loads(text) for text in re.findall(r'application/json">(.*?)</script>', page)]


@pytest.mark.parametrize(("run", "count"), [("built_run", 5), ("planted_run", 3)])
def test_the_report_comes_from_the_database_alone_and_every_chart_draws(
    run, count, request, tmp_path
):
    shutil.copy(request.getfixturevalue(run) / "results.duckdb", tmp_path)
    page = studyc.report(tmp_path).read_text("utf-8")
    assert len(charts(page)) == count
    assert ("Ablation by layer" in page) == (run == "built_run")
    assert not re.search(r'<(script|link|img)[^>]* (src|href)="http', page)
    for spec in charts(page):
        alt.FacetChart.validate(spec)
        assert "mark-symbol" in vl_convert.vegalite_to_svg(spec)


@pytest.mark.parametrize("run", ["games_run", "pairs_run"])
def test_every_figure_of_trained_probes_draws(run, request):
    page = (request.getfixturevalue(run) / "report/index.html").read_text("utf-8")
    assert "The four claims" not in page
    assert ("Similarity by distance" in page) == (run == "games_run")
    for title in ("cut to a lower rank", "by width", "Embeddings", "Gram", "The intervention edit"):
        assert title in page
    # Charts of one form differ only in their data.
    for spec in {json.dumps(spec.get("spec")): spec for spec in charts(page)}.values():
        (alt.FacetChart if "facet" in spec else alt.HConcatChart).validate(spec)
        assert re.search("mark-(symbol|rect) role-mark", vl_convert.vegalite_to_svg(spec))


def test_users_text_stays_text(tmp_path):
    name = "</script><b>'{{ 7 * 7 }}\\"
    study = changed(planted_study(tmp_path), "tasks.world.concepts", {name: "p"})
    study = changed(study, "probes", {name: {"type": "centroid", "diagnostics": False}})
    page = studyc.run(write_study(tmp_path, study), out=tmp_path).report.read_text("utf-8")
    assert "</script><b>" not in page
    assert "&lt;/script&gt;&lt;b&gt;&#39;{{ 7 * 7 }}" in page
    assert "&lt;b&gt;'{{ 7 * 7 }}" in vl_convert.vegalite_to_svg(charts(page)[0])

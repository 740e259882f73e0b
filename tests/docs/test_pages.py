import re
import shutil
from pathlib import Path

import pytest

import studyc
from docs.generate import PAGES
from tests.support import write_study

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", PAGES)
def test_the_references_are_current(page):
    assert (ROOT / "docs" / page).read_text(encoding="utf-8") == PAGES[page](), "run `make docs`"


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/study-file.md",
        "docs/trained-probes.md",
        "docs/patching.md",
        "docs/subspaces.md",
    ],
)
def test_whole_studies_in_the_docs_pass_check_without_a_warning(page, tmp_path):
    [study] = [text for text in blocks(page, "yaml") if text.startswith("studyc: 1")]
    assert studyc.check(write_study(tmp_path, study)) == []


@pytest.mark.parametrize(
    "query",
    blocks("docs/sql.md", "sql")
    + blocks("docs/strict.md", "sql")
    + blocks("docs/patching.md", "sql")
    + blocks("docs/subspaces.md", "sql"),
)
def test_queries_in_the_docs_find_rows(query, built_run, pairs_run, patching_run, subspace_run):
    assert any(
        studyc.sql(run, query).rows for run in (built_run, pairs_run, patching_run, subspace_run)
    )


def test_the_tutorials_study_is_sound_at_each_stage(tmp_path):
    studyc.init("sentiment", tmp_path)
    text = ""
    for part in blocks("docs/tutorial.md", "yaml"):
        text += part
        if "probes:" in text:
            assert studyc.check(write_study(tmp_path, text)) == []
    assert "centroid" in text


def test_the_python_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks("docs/python.md", "python"):
        exec(code, names)
    assert names["coordinates"].shape == (193, 4)
    assert (tmp_path / "centroids.pdf").read_bytes().startswith(b"%PDF")


def test_the_templates_in_the_docs_render(built_run, tmp_path):
    shutil.copy(built_run / "results.duckdb", tmp_path)
    (own := tmp_path / "own").mkdir()
    (own / "ranks.html").write_text(*blocks("docs/report.md", "jinja"), "utf-8")
    assert "<h3>Rank by layer</h3>" in studyc.report(tmp_path, templates=own).read_text("utf-8")


def test_links_between_pages_lead_somewhere():
    links = [
        page.parent / target
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []

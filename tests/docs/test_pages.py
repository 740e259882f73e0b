import re
from pathlib import Path

import pytest

import studyc
from docs.generate import PAGES
from tests.support import write_study

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", PAGES)
def test_the_references_are_current(page):
    assert (ROOT / "docs" / page).read_text(encoding="utf-8") == PAGES[page](), "run `make docs`"


@pytest.mark.parametrize("page", ["README.md", "docs/study-file.md", "docs/trained-probes.md"])
def test_whole_studies_in_the_docs_pass_check_without_a_warning(page, tmp_path):
    [study] = [text for text in blocks(page, "yaml") if text.startswith("studyc: 1")]
    assert studyc.check(write_study(tmp_path, study)) == []


@pytest.mark.parametrize(
    "query", blocks("docs/results.md", "sql") + blocks("docs/strict.md", "sql")
)
def test_queries_in_the_docs_find_rows(query, built_run, pairs_run):
    assert any(studyc.sql(run, query).rows for run in (built_run, pairs_run))


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

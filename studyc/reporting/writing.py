"""Writes the report, and its tables and figures as files."""

from collections.abc import Sequence
from pathlib import Path

from studyc.errors import UserError, suggest
from studyc.files import write_whole
from studyc.reporting import evidence
from studyc.reporting.catalogue import EVIDENCE
from studyc.reporting.exhibits import SUFFIXES, Exhibit, Exhibits, figure_of
from studyc.reporting.templates import Templates
from studyc.results.database import open_results
from studyc.results.queries import Results

_MAPS = """
SELECT probe, model, task, prompt, read_at, setting, rule FROM claims
GROUP BY ALL HAVING rule = 'published' OR count(verdict) > 0 ORDER BY min(cell), rule"""


def write_report(folder: Path, own_templates: Path | None, out: Path) -> Path:
    if own_templates and own_templates.resolve() == out.resolve():
        raise UserError(f"the report would overwrite the templates in {own_templates}", "move them")
    with open_results(folder) as results:
        templates = Templates(results, own_templates)
        texts = {"index.html": templates.render("report.html")}
        texts |= {name: templates.render(name) for name in templates.documents}
    files = {name: text.encode() for name, text in texts.items()} | templates.images
    for name, content in files.items():
        write_whole(out / name, content)
    return out / "index.html"


def write_exhibits(
    folder: Path, forms: Sequence[str], cell: int | None, own_templates: Path | None, out: Path
) -> list[Path]:
    for form in set(forms) - set(SUFFIXES):
        raise UserError(f"there is no format `{form}`", suggest(form, SUFFIXES, "formats"))
    with open_results(folder) as results:
        exhibits = _of_report(results, own_templates) if cell is None else _of_cell(results, cell)
    paths = []
    for name, exhibit in exhibits.items():
        for path, content in filter(None, (exhibit.file(name, form) for form in forms)):
            paths.append(out / path)
            write_whole(paths[-1], content)
    return paths


def _of_report(results: Results, own_templates: Path | None) -> Exhibits:
    templates = Templates(results, own_templates)
    templates.render("report.html")
    for arguments in results.query(_MAPS).records():  # the page shows one at a time
        templates.exhibits.add(figure_of(results, "claims", **arguments), None)
    return templates.exhibits


def _of_cell(results: Results, cell: int) -> Exhibits:
    found = {name: figure_of(results, name, cell=cell) for name in EVIDENCE}
    for name, query in evidence.TABLES.items():
        found[name] = Exhibit(results.query(evidence.of_cell(query), cell=cell))
    if not any(found.values()):
        hint = "`SELECT cell, concept, layer FROM verdicts` lists them"
        raise UserError(f"no centroid probe has a cell {cell}", hint)
    return Exhibits({f"{name}-{cell}": exhibit for name, exhibit in found.items() if exhibit})

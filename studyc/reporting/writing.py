"""Writes the report, and its tables and figures as files."""

from collections.abc import Sequence
from pathlib import Path

from studyc.core.files import write_whole
from studyc.core.registry import plugins
from studyc.errors import UserError, suggest
from studyc.reporting.catalogue import defined
from studyc.reporting.exhibits import SUFFIXES, file_name
from studyc.reporting.templates import Templates
from studyc.results.database import open_results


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


def notebook_view(folder: Path) -> str:
    with open_results(folder) as results:
        return Templates(results, None).render("notebook.html")


def write_exhibits(
    folder: Path,
    forms: Sequence[str],
    cell: int | None,
    only: Sequence[str],
    own_templates: Path | None,
    out: Path,
) -> list[Path]:
    of_plugins = {name: write for plugin in plugins() for name, write in plugin.formats.items()}
    for form in set(forms) - {*SUFFIXES, *of_plugins}:
        hint = suggest(form, [*SUFFIXES, *of_plugins], "formats")
        raise UserError(f"there is no format `{form}`", hint)
    paths: list[Path] = []
    for form in (form for form in dict.fromkeys(forms) if form in of_plugins):
        with open_results(folder) as results:
            files = list(of_plugins[form](results))
        if not files:
            raise UserError(f"this run has nothing to write as `{form}`")
        for title, suffix, content in files:
            paths.append(out / form / f"{file_name(title, {path.stem for path in paths})}.{suffix}")
            write_whole(paths[-1], content)
    if usual := [form for form in forms if form in SUFFIXES]:
        paths += _write_tables_and_figures(folder, usual, cell, only, own_templates, out)
    return paths


def _write_tables_and_figures(
    folder: Path,
    forms: Sequence[str],
    cell: int | None,
    only: Sequence[str],
    own_templates: Path | None,
    out: Path,
) -> list[Path]:
    with open_results(folder) as results:
        templates = Templates(results, own_templates)
        if cell is None:
            templates.render("report.html")
        for add in defined("add_exports"):
            add(templates.exhibits, results, cell)
    if cell is not None and not templates.exhibits:
        hint = "`SELECT cell, concept, layer FROM verdicts` lists them"
        raise UserError(f"no centroid probe has a cell {cell}", hint)
    exhibits = templates.exhibits
    for name in (name for name in only if name not in exhibits):
        raise UserError(f"there is no table or figure `{name}`", suggest(name, exhibits, "names"))
    paths = []
    for name in dict.fromkeys(only or exhibits):
        files = list(filter(None, (exhibits[name].file(name, form) for form in forms)))
        if only and not files:
            hint = "tables are latex, markdown or csv; figures are svg, pdf, png, vega-lite or csv"
            raise UserError(f"`{name}` cannot be written as {' or '.join(forms)}", hint)
        for path, content in files:
            paths.append(out / path)
            write_whole(paths[-1], content)
    return paths

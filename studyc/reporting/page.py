"""Renders the report as one HTML file that needs no network."""

from functools import cache
from pathlib import Path
from typing import Any

import altair as alt
import vl_convert
from jinja2 import FileSystemLoader, StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from studyc.errors import UserError
from studyc.reporting import figures, trained_figures
from studyc.results.database import open_results
from studyc.shipped import shipped

FIGURES = {figure.__name__: figure for figure in (*figures.FIGURES, *trained_figures.FIGURES)}


def write_report(folder: Path) -> Path:
    environment = SandboxedEnvironment(
        loader=FileSystemLoader(shipped("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with open_results(folder) as results:
        runs = results.query("FROM runs WHERE status = 'completed' ORDER BY run_id DESC LIMIT 1")
        if not runs.rows:
            raise UserError(f"no run in {folder} has completed", "run the study again")

        def figure(name: str, *arguments: Any) -> dict[str, Any] | None:
            chart = FIGURES[name](results, *arguments)
            # Validation walks every row of data; the tests validate each figure.
            return None if chart is None else chart.to_dict(validate=False)

        environment.globals.update(sql=results.query, figure=figure)
        page = environment.get_template("report.html").render(run=runs.records()[0], vega=_vega())

    path = folder / "report" / "index.html"
    path.parent.mkdir(exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


@cache  # bundling takes seconds
def _vega() -> str:
    version = "_".join(alt.SCHEMA_VERSION.split(".")[:2])
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", version)

"""The tables and figures that a template shows, and their files for a paper."""

import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any

import altair as alt
import vl_convert

from studyc.errors import UserError, first_line
from studyc.reporting.catalogue import figures, rows_of
from studyc.reporting.figure import drawable
from studyc.reporting.findings import Finding
from studyc.reporting.formats import TABLE_FORMATS, written
from studyc.reporting.packing import plain
from studyc.reporting.tables import LaidOut, as_it_is, compact
from studyc.reporting.theme import STYLE
from studyc.results.queries import Result, Results

VEGA_LITE = "_".join(alt.SCHEMA_VERSION.split(".")[:2])
SUFFIXES = {"latex": "tex", "markdown": "md", "csv": "csv"}
SUFFIXES |= {"svg": "svg", "pdf": "pdf", "png": "png", "vega-lite": "vl.json"}

Spec = dict[str, Any]

_UNSAID = (("prompt", "default"), ("read_at", "last"), ("read_at", "stored"), ("site", "residual"))
_OFFLINE: dict[str, Any] = {"vl_version": VEGA_LITE, "allowed_base_urls": []}
_FIGURE_FORMATS: dict[str, Callable[[Spec], bytes]] = {
    "svg": lambda spec: vl_convert.vegalite_to_svg(spec, **_OFFLINE).encode(),
    "pdf": lambda spec: vl_convert.vegalite_to_pdf(spec, **_OFFLINE),
    "png": lambda spec: vl_convert.vegalite_to_png(spec, ppi=216, **_OFFLINE),
    "vega-lite": lambda spec: json.dumps(spec).encode(),
}


@dataclass(frozen=True)
class Exhibit:
    """A table of a query's rows, or with a `spec` a chart of them."""

    result: Result
    spec: Spec | None = None
    figure: str | None = None
    """Its name in the catalogue."""
    is_compact: bool = False

    def __bool__(self) -> bool:
        return bool(self.result.rows)

    @cached_property
    def table(self) -> LaidOut:
        return (compact if self.is_compact else as_it_is)(self.result)

    def text(self, form: str) -> str:
        return written(self.result, form, self.table)

    def file(self, name: str, form: str) -> tuple[str, bytes] | None:
        """Its path and content in a format; None for a format of the other kind."""
        folder = "tables" if self.spec is None else "figures"
        if form == "csv":
            # Without the mark, Excel reads a CSV file in a local code page.
            return f"{folder}/{name}.csv", written(self.result, form).encode("utf-8-sig")
        if (self.spec is None) != (form in TABLE_FORMATS):
            return None
        if self.spec is None:
            return f"tables/{name}.{SUFFIXES[form]}", self.text(form).encode()
        try:
            return f"figures/{name}.{SUFFIXES[form]}", _FIGURE_FORMATS[form](drawable(self.spec))
        except ValueError as error:
            raise UserError(f"cannot draw `{name}`: {first_line(error)}") from None


class Exhibits(dict[str, Exhibit]):
    def add(self, exhibit: Exhibit, title: str | None) -> str:
        """Names it after its figure or title and its query's parameters, as a file can be named."""
        kind = "table" if exhibit.spec is None else "figure"
        arguments = [
            v
            for k, v in exhibit.result.parameters.items()
            if v is not None and (k, v) not in _UNSAID
        ]
        parts = exhibit.figure or title or kind, *arguments
        self[name := file_name(" ".join(map(str, parts)), self)] = exhibit
        return name


def file_name(title: str, taken: Container[str]) -> str:
    stem = "-".join(dict.fromkeys(re.findall(r"\w+", title.lower())))
    stem = stem.encode()[:120].decode(errors="ignore") or "untitled"
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def figure_of(results: Results, name: str, /, **arguments: Any) -> Exhibit:
    result = rows_of(results, name, arguments)
    return Exhibit(
        result, figures()[name].specification(result.records()) if result.rows else {}, name
    )


def table_of(results: Results, query: str, /, **parameters: Any) -> Exhibit:
    return Exhibit(results.query(query, **parameters).without_empty_columns(), is_compact=True)


def picture_of(results: Results, finding: Finding) -> Exhibit | None:
    drawn = (figure_of(results, each.figure, **each.arguments) for each in finding.pictures)
    return next(filter(None, drawn), None)


def plot(result: Result, spec: Spec) -> Exhibit:
    """A template's own chart: a Vega-Lite specification without its data."""
    rows = json.loads(json.dumps(result.records(), default=plain), parse_constant=lambda _: None)
    whole = {"$schema": alt.SCHEMA_URL, "config": STYLE} | spec
    try:
        alt.Root.validate(whole | {"data": {"values": []}})
    except Exception as error:  # of jsonschema, which is Altair's choice
        raise UserError(f"this is no Vega-Lite chart: {first_line(error)}") from None
    return Exhibit(result, whole | {"data": {"values": rows}})

"""What the page needs to draw the map of any place, and the evidence of any cell."""

import gzip
import json
from base64 import b64encode
from collections import defaultdict
from typing import Any

from studyc.reporting.catalogue import figures
from studyc.reporting.exhibits import Exhibit, Exhibits, figure_of
from studyc.reporting.tables import numeric_columns, shown_rows
from studyc.results.queries import Result, Results

from . import evidence

_MAPS = """
SELECT probe, model, task, prompt, read_at, site, setting, rule FROM claims
GROUP BY ALL HAVING rule = 'published' OR count(verdict) > 0 ORDER BY min(cell), rule"""


def explorer_data(results: Results) -> dict[str, Any]:
    """Each cell is compressed alone, so that the page unpacks only the one that is chosen."""
    forms: dict[str, dict[str, Any]] = {}
    cells: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name in ("claims", *evidence.CHARTS):
        figure = figures()[name]
        forms[name] = {"query": figure.query, "spec": figure.chart([]).to_dict(validate=False)}
    for name, figure in evidence.CHARTS.items():
        result = results.query(figure.query)
        forms[name]["columns"] = result.columns[1:]
        for cell, *row in result.rows:
            cells[cell][name].append([_short(x) if isinstance(x, float) else x for x in row])
    for name, query in evidence.TABLES.items():
        whole = results.query(query)
        result = Result(whole.columns[1:], [row[1:] for row in whole.rows])
        forms[name] = {"query": evidence.of_cell(query), "columns": result.columns}
        forms[name]["numeric"] = numeric_columns(result)
        for (cell, *_), texts in zip(whole.rows, shown_rows(result), strict=True):
            cells[cell][name].append(texts)

    claims = results.query("FROM claims ORDER BY cell, rule, claim")
    forms["claims"]["columns"] = claims.columns
    return {
        "forms": forms,
        "claims": _packed({"claims": claims.rows}),
        "cells": {cell: _packed(parts) for cell, parts in cells.items()},
    }


TEMPLATE_FUNCTIONS = {"explorer_data": explorer_data}


def add_exports(exhibits: Exhibits, results: Results, cell: int | None) -> None:
    """What the page shows one at a time: every map, or a cell's evidence."""
    if cell is None:
        for arguments in results.query(_MAPS).records():
            exhibits.add(figure_of(results, "claims", **arguments), None)
        return
    found = {name: figure_of(results, name, cell=cell) for name in evidence.CHARTS}
    for name, query in evidence.TABLES.items():
        found[name] = Exhibit(results.query(evidence.of_cell(query), cell=cell))
    exhibits.update({f"{name}-{cell}": exhibit for name, exhibit in found.items() if exhibit})


def _short(number: float) -> float:
    """Four digits place a point. A large number is printed to a tenth, and keeps that."""
    return round(number, 2) if abs(number) >= 100 else float(f"{number:.4g}")


def _packed(tables: dict[str, Any]) -> str:
    columns = {name: list(zip(*rows, strict=True)) for name, rows in tables.items()}
    text = json.dumps(columns, separators=(",", ":"))
    return b64encode(gzip.compress(text.encode(), mtime=0)).decode()

"""What the page needs to draw the map of any place, and the evidence of any cell."""

from collections import defaultdict
from typing import Any

from studyc.reporting.catalogue import figures
from studyc.reporting.exhibits import Exhibit, Exhibits, figure_of
from studyc.reporting.packing import packed, writable
from studyc.reporting.tables import numeric_columns, shown_rows
from studyc.results.queries import Result, Results

from . import evidence

_MAPS = """
SELECT probe, model, task, prompt, read_at, site, setting, rule FROM claims
GROUP BY ALL HAVING rule = 'published' OR count(verdict) > 0 ORDER BY min(cell), rule"""
_CELLS_IN_A_BLOCK = 40
_COORDINATES = ("x", "y", "along")
_CELLS = """
SELECT cell, probe, model, task, prompt, read_at, site, setting, concept, layer
FROM verdicts ORDER BY cell"""
_TILES = """
SELECT cell, rule, claim, verdict, outcome, said, grounds, is_disputed FROM explained_claims
ORDER BY cell, rule, claim"""


def explorer_data(results: Results) -> dict[str, Any]:
    """Cells are compressed in blocks, so that the page unpacks only the chosen one's."""
    forms: dict[str, dict[str, Any]] = {}
    cells: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name in ("claims", *evidence.CHARTS):
        figure = figures()[name]
        forms[name] = {"query": figure.query, "spec": figure.specification([])}
    for name, figure in evidence.CHARTS.items():
        result = results.query(figure.query)
        forms[name]["columns"] = columns = result.columns[1:]
        for cell, *row in writable(result.rows):
            cells[cell][name].append(list(map(_short, row, columns)))
    for name, query in evidence.TABLES.items():
        whole = results.query(query)
        result = Result(whole.columns[1:], [row[1:] for row in whole.rows])
        forms[name] = {"query": evidence.of_cell(query), "columns": result.columns}
        forms[name]["numeric"] = numeric_columns(result)
        for (cell, *row), texts in zip(writable(whole.rows), shown_rows(result), strict=True):
            cells[cell][name].append([texts, row])

    blocks: dict[int, dict[int, Any]] = defaultdict(dict)
    for cell in sorted(cells):
        blocks[cell // _CELLS_IN_A_BLOCK][cell] = cells[cell]
    tables = {"cells": results.query(_CELLS), "tiles": results.query(_TILES)}
    by_column = {
        name: dict(zip(each.columns, zip(*each.rows, strict=True), strict=True))
        for name, each in tables.items()
    }
    return {
        "forms": forms,
        "index": packed(by_column),
        "blockSize": _CELLS_IN_A_BLOCK,
        "blocks": {number: packed(block) for number, block in blocks.items()},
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


def _short(value: Any, column: str) -> Any:
    """Four digits place a point. A number that a chart prints is rounded there, and only there."""
    return float(f"{value:.4g}") if column in _COORDINATES and isinstance(value, float) else value

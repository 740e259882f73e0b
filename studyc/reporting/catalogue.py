"""Every figure by its name."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from studyc.errors import UserError, listing, suggest
from studyc.reporting import centroid_figures, evidence, trained_figures
from studyc.reporting.figure import Figure
from studyc.results.queries import Result, Results, parameters_of


def _figures_in(module: ModuleType) -> dict[str, Figure]:
    return {name: each for name, each in vars(module).items() if isinstance(each, Figure)}


EVIDENCE = _figures_in(evidence)
FIGURES = {
    **_figures_in(centroid_figures),
    **{name: replace(each, query=evidence.of_cell(each.query)) for name, each in EVIDENCE.items()},
    **_figures_in(trained_figures),
}

_CHOICES = {"subject": "trained_summary", "trained_probe": "trained_probes"}
_CHOICES |= {"intervention": "interventions"}


def rows_of(results: Results, name: str, arguments: dict[str, Any]) -> Result:
    """A figure's data. An argument that has only one value in the study may be left out."""
    if name not in FIGURES:
        raise UserError(f"there is no figure `{name}`", suggest(name, FIGURES, "figures"))
    wanted = parameters_of(query := FIGURES[name].query)
    for stray in set(arguments) - set(wanted):
        raise UserError(f"`{name}` takes no `{stray}`", suggest(stray, wanted, "arguments"))
    given = {"rule": "published"} | arguments
    values = {key: given[key] if key in given else _only(results, name, key) for key in wanted}
    return results.query(query, **values)


def _only(results: Results, figure: str, key: str) -> Any:
    table = _CHOICES.get(key, "cells" if figure in vars(trained_figures) else "verdicts")
    values = [value for (value,) in results.query(f"SELECT DISTINCT {key} FROM {table}").rows]
    if len(values) != 1:
        hint = f"choose among {listing(sorted(values), 12)}" if values else "the study has none"
        raise UserError(f"the figure `{figure}` needs `{key}`", hint)
    return values[0]

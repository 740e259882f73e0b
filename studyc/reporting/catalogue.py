"""Every plugin's figures, by name."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from studyc.core.registry import Plugin, by_name, plugins
from studyc.errors import UserError, listing, suggest
from studyc.reporting.figure import Figure
from studyc.reporting.finding_figure import finding
from studyc.reporting.specification_curve import specification_curve
from studyc.results.queries import Result, Results, parameters_of


@cache
def figures() -> dict[str, Figure]:
    of_plugins = (
        (name, replace(each, choices=each.choices or plugin.main_table))
        for plugin, names in _modules()
        for name, each in names.items()
        if isinstance(each, Figure)
    )
    return by_name(
        [("finding", finding), ("specification_curve", specification_curve), *of_plugins]
    )


def defined(name: str) -> list[Any]:
    """What modules of figures define under a name: `TEMPLATE_FUNCTIONS`, or `add_exports`."""
    return [names[name] for _, names in _modules() if name in names]


def rows_of(results: Results, name: str, arguments: dict[str, Any]) -> Result:
    """A figure's data. An argument that has only one value in the study may be left out."""
    if (figure := figures().get(name)) is None:
        raise UserError(f"there is no figure `{name}`", suggest(name, figures(), "figures"))
    wanted = parameters_of(figure.query)
    for stray in set(arguments) - set(wanted):
        raise UserError(f"`{name}` takes no `{stray}`", suggest(stray, wanted, "arguments"))
    given = {**figure.defaults, **arguments}
    values = {key: given[key] if key in given else _only(results, name, key) for key in wanted}
    return results.query(figure.query, **values)


def _modules() -> Iterator[tuple[Plugin, dict[str, Any]]]:
    for plugin in plugins():
        for name in plugin.figures:
            yield plugin, vars(import_module(f"{plugin.package}.{name}"))


def _only(results: Results, figure: str, key: str) -> Any:
    query = f"SELECT DISTINCT {key} FROM {figures()[figure].choices}"
    if len(values := [value for (value,) in results.query(query).rows]) != 1:
        hint = f"choose among {listing(sorted(values), 12)}" if values else "the study has none"
        raise UserError(f"the figure `{figure}` needs `{key}`", hint)
    return values[0]

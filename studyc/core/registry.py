"""Finds the plugins: each folder of studyc that has a `plugin.py`, and those of entry points."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studyc.errors import UserError, first_line

if TYPE_CHECKING:
    from studyc.core.steps import Row
    from studyc.models.adapters import ModelAdapter
    from studyc.planning.planner import Planner
    from studyc.reporting.findings import Finding, Wording
    from studyc.results.queries import Result, Results
    from studyc.spec.analyses import Intervention, Probe
    from studyc.spec.examples import ExampleSource
    from studyc.spec.limits import Limit
    from studyc.spec.thresholds import Thresholds

ENTRY_POINTS = "studyc.plugins"


@dataclass(frozen=True)
class Plugin:
    """All that one folder adds to studyc. Files are named relative to that folder."""

    package: str
    main_table: str
    """Where its results are. The report has its section only if this has rows."""
    probes: tuple[type[Probe], ...] = ()
    interventions: tuple[type[Intervention], ...] = ()
    sources: tuple[type[ExampleSource], ...] = ()
    adapters: tuple[ModelAdapter, ...] = ()
    thresholds: type[Thresholds] | None = None
    limits: tuple[Limit, ...] = ()
    comparisons: Callable[[Planner], None] | None = None
    """Plans the steps that span several probes or interventions, after each has planned its own."""
    tables: tuple[str, ...] = ("tables.sql",)
    views: tuple[str, ...] = ()
    keys: Mapping[str, str] = field(default_factory=dict)
    """A column that numbers the rows of a table, with that table. Views spell it out, as `cell`."""
    figures: tuple[str, ...] = ()
    """The modules of its figures, which are imported only to draw."""
    section: str | None = None
    """The template of its part of the report, in `templates/`."""
    findings: Callable[[Results], Iterable[Finding]] | None = None
    """Sentences that the report and the terminal show beside those for its rows of `findings`."""
    methods: Callable[[Results], Iterable[str]] | None = None
    """Its sentences in the report's paragraph of methods."""
    summary: Callable[[Callable[[str], Result]], Iterable[tuple[str, Result] | str]] | None = None
    """From a way to query, the lines and titled tables that `run --tables` prints."""
    order: int = 100
    """Its place in the database, the report and the reference. studyc's own are under 100."""
    wording: Callable[[Results], Callable[[Row], Wording]] | None = None
    """Gives its own words for each of its rows of `findings` that has an estimate."""
    formats: Mapping[str, Callable[[Results], Iterable[tuple[str, str, bytes]]]] = field(
        default_factory=dict
    )
    """Further formats of `export`, by name. Each gives files: a title, an extension and content."""

    @property
    def folder(self) -> Path:
        return Path(str(sys.modules[self.package].__file__)).parent


@cache
def plugins() -> tuple[Plugin, ...]:
    root = Path(__file__).parents[2]
    built_in = (file.relative_to(root).with_suffix("") for file in root.glob("studyc/**/plugin.py"))
    loaded = [import_module(".".join(path.parts)).PLUGIN for path in built_in]
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            if not isinstance(plugin := entry.load(), Plugin):
                raise TypeError(f"{entry.value} is no Plugin")
        except Exception as error:  # another package may raise anything
            message = f"cannot load the plugin `{entry.name}`: {first_line(error)}"
            raise UserError(message, "mend or uninstall its package") from error
        loaded.append(plugin)
    return tuple(sorted(loaded, key=lambda plugin: (plugin.order, plugin.package)))


def registered(what: str) -> dict[str, Any]:
    """The `probes`, `interventions` or `sources` of all plugins, by the name that a study uses."""
    return by_name((each.key, each) for plugin in plugins() for each in getattr(plugin, what))


def by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses two things of one name, since one would hide the other."""
    named: dict[str, Any] = {}
    for name, each in pairs:
        if named.setdefault(name, each) is not each:
            raise UserError(f"two plugins define `{name}`", "uninstall one, or rename it")
    return named

"""Sums the pairs up: each effect's mean and interval, and whether it stands in the whole search."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import random_stream
from studyc.core.intervals import Means, means_over_units
from studyc.core.steps import Artifact, Context, Cost, Inputs, Row, Step
from studyc.steps.recurrence import Recurrence

from .cautions import agreement, cautions_of
from .controls import KEYS, Controls
from .pairs import WITHOUT_DONOR, Pairs, Source
from .replace import Replace, Trial

_ROUNDING = 1e-5  # of the baseline, or of 1 nat
_NO_CHANGE = 1e-4
_ERRORS_FROM_ZERO = 2


class Grid(Inputs):
    """The steps of one sweep, by layer and then by share of the pairs."""

    pairs: Pairs
    layers: tuple[tuple[Replace, ...], ...]
    trials: tuple[Trial, ...]
    measures: tuple[str, ...]

    def read(self, name: str, context: Context) -> NDArray[Any]:
        """The effects of all layers side by side, or what the layers that ran have alike."""
        parts = (
            np.concatenate([context.read(step).arrays[name] for step in shares])
            for shares in self.layers
        )
        return np.concatenate(list(parts), axis=1) if name == "effects" else reduce(np.fmax, parts)


class Largest(Step):
    """The first measure's largest estimates, which are then computed exactly."""

    kind = "largest"

    grid: Grid
    count: int

    def compute(self, context: Context) -> Artifact:
        effects = self.grid.read("effects", context)[..., 0]
        sizes = np.abs(np.nansum(effects, 0)) / np.isfinite(effects).sum(0).clip(min=1)
        order = np.argsort(-sizes, axis=None, kind="stable")[: self.count]
        places = zip(*np.unravel_index(order, sizes.shape), strict=True)
        rows = [
            {"trial": str(self.grid.trials[t]), "position": p} for t, p in places if sizes[t, p]
        ]
        return Artifact(tables={"_largest": rows})


class Search(Inputs):
    """One prompt of one model, whole or through one probe."""

    labels: Mapping[str, Any]
    grid: Grid
    exact: Grid | None
    """Under `method: gradient`, the largest effects again."""
    audit: Grid | None
    probes: tuple[tuple[Step, ...], ...]
    """For each trial, those that it goes through."""
    source: Source
    recurrences: tuple[tuple[Recurrence, ...], ...]
    """For each trial: of the probe's concept, at each site."""
    fitted_at: str | None
    """Where the probes were fitted, if that is not where they are used."""
    effect_level: float
    dtype: str


class Effects(Step):
    kind = "effects"
    version = 2

    searches: tuple[Search, ...]
    by_example: bool
    seed: int

    def compute(self, context: Context) -> Artifact:
        counts = [_count(search.grid, context) for search in self.searches]
        tables: dict[str, list[Row]] = defaultdict(list)
        for search, count in zip(self.searches, counts, strict=True):
            # Each search gets a share of the rate of false findings, by the effects that it tries.
            summed = _Summed(search, context, search.effect_level * count / sum(counts), self.seed)
            for table, row in summed.effect_rows():
                tables[table].append(row)
            tables["gradient_checks"] += summed.checks
            tables["example_effects"] += summed.example_rows() if self.by_example else ()
        return Artifact(tables=tables)

    def cost(self, examples: int, width: int) -> Cost:
        grids = (grid for each in self.searches for grid in (each.grid, each.audit) if grid)
        shares = (step for grid in grids for own in grid.layers for step in own)
        size = sum(step.cost(0, 0).disk_at_most for step in shares)
        return Cost(disk_at_most=150 * size * self.by_example, memory={"effects": 4 * size})


def _count(grid: Grid, context: Context) -> int:
    return (
        len(grid.trials) * len(context.read(grid.pairs).tables["_positions"]) * len(grid.measures)
    )


@dataclass
class _Summed:
    search: Search
    context: Context
    false_rate: float
    seed: int

    def __post_init__(self) -> None:
        grid, context = self.search.grid, self.context
        self.pairs = context.read(grid.pairs)
        self.positions, self.units = self.pairs.tables["_positions"], self.pairs.arrays["units"]
        self.effects = grid.read("effects", context)
        self.baseline, self.swapped = (grid.read(name, context) for name in ("baseline", "swapped"))
        self.checks = list(self._checks())

    def effect_rows(self) -> Iterator[tuple[str, Row]]:
        """Each with its table."""
        search, shape = self.search, self.effects.shape[1:]
        controls, dissected = self._controls()
        effects = self._means(self.effects)
        # A pair has a position or lacks it at every site alike.
        there = np.where(np.isfinite(self.effects).any(axis=1), 1, np.nan)
        baselines = self._means(there * self.baseline[:, None])
        swaps = self._means(there * (self.swapped - self.baseline)[:, None])
        steps = (step for shares in search.grid.layers for step in shares)
        paths = {row["path"] for step in steps for row in self.context.read(step).tables["_paths"]}
        approximate = search.grid.measures if search.labels["method"] == "gradient" else ()
        estimated = {name: agreement(self.checks, name) for name in approximate}
        for column, (trial, position, measure) in enumerate(product(*map(range, shape))):
            shared, count = position * shape[2] + measure, int(effects.n_examples[column])
            row = self._labels(trial, position, measure) | self.positions[position]
            row |= {"position_order": position, "layout": " and ".join(sorted(paths)) or None}
            row |= {"n_examples": count, "n_units": effects.n_units[column]}
            reasons = (self.context.read(probe).reason for probe in search.probes[trial])
            if reason := self.pairs.reason or next(filter(None, reasons), None):
                yield (
                    "intervention_effects",
                    row | {"caution": f"nothing was tried, since {reason}"},
                )
                continue
            recurring = [each.holds(self.context) for each in search.recurrences[trial]]
            row["recurs"] = any(recurring) if recurring else None
            row["n_unmatched"] = len(self.units) - count
            if count:
                row |= figures_of(effects, column, baselines.mean[shared], row["measure"])
                row["fraction"] = _fraction(row["effect"], swaps, shared)
            estimate, notes = estimated.get(row["measure"]), list[str]()
            if controls and count:
                sites = [dissected[str(site)] for site in search.grid.trials[trial]]
                verdict, notes = controls.verdict(column, row, sites)
                yield "audits", verdict
                yield from (("effect_controls", each) for each in controls.rows(column, row))
            notes += cautions_of(row, search.source, estimate, search.fitted_at, search.dtype)
            yield "intervention_effects", row | {"caution": "; ".join(notes) or None}

    def _controls(self) -> tuple[Controls | None, dict[str, Row]]:
        """With what dissection found at each site."""
        if (grid := self.search.audit) is None or not len(self.effects):
            return None, {}
        audits = [step.audit for step, *_ in grid.layers if step.audit]
        names, count = audits[0].controls, len(self.effects)
        tried = grid.read("effects", self.context).reshape(count, len(grid.trials), len(names), -1)
        named = {name: tried[:, :, index].reshape(count, -1) for index, name in enumerate(names)}
        rows = (
            row for each in audits for row in self.context.read(each.dissected).tables["_sites"]
        )
        own, is_natural = (
            self.effects.reshape(count, -1),
            self.search.source not in WITHOUT_DONOR,
        )
        controls = Controls(own, named, self.units, self.seed, is_natural=is_natural)
        return controls, {row["site"]: row for row in rows}

    def example_rows(self) -> Iterator[Row]:
        rows = self.pairs.arrays["rows"]
        for trial, position, measure in product(*map(range, self.effects.shape[1:])):
            labels, own = self._labels(trial, position, measure), self.effects[:, trial, position]
            for pair in np.flatnonzero(np.isfinite(own[:, measure])):
                figures = {"baseline": self.baseline[pair, measure], "effect": own[pair, measure]}
                yield {key: labels[key] for key in KEYS} | {"example": rows[pair]} | figures

    def _means(self, values: NDArray[Any]) -> Means:
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        rng = random_stream(self.seed, "effects")
        return means_over_units(flat, self.units, rng, false_rate=self.false_rate)

    def _labels(self, trial: int, position: int, measure: int) -> Row:
        sites = self.search.grid.trials[trial]
        together = ", ".join(f"{site.layer} {site.name}" for site in sites)
        return {
            **self.search.labels,
            **(sites[0].labels if len(sites) == 1 else {"layer": None, "site": together}),
            "position": self.positions[position]["position"],
            "measure": self.search.grid.measures[measure],
        }

    def _checks(self) -> Iterator[Row]:
        if self.search.exact is None:
            return
        exact = self.search.exact.read("effects", self.context)
        for place in zip(*np.nonzero(np.isfinite(exact).any(axis=0)), strict=True):
            labels = self._labels(*place)
            pair = (np.nanmean(each[:, *place], dtype=float) for each in (self.effects, exact))
            yield {key: labels[key] for key in KEYS} | dict(
                zip(("estimate", "exact"), pair, strict=True)
            )


def figures_of(effects: Means, column: int, baseline: float, measure: str) -> Row:
    effect, ends = effects.mean[column], (effects.low[column], effects.high[column])
    rounding = _ROUNDING * max(
        abs(baseline), measure == "log_probability" or "probability" not in measure
    )
    row = {"baseline": baseline, "value": baseline + effect, "effect": effect}
    if np.isfinite(ends).all():
        row |= {"effect_low": ends[0], "effect_high": ends[1]}
    return row | {"significant": bool(effects.stands[column] and abs(effect) > rounding)}


def _fraction(effect: float, swaps: Means, column: int) -> float | None:
    least = np.fmax(_NO_CHANGE, _ERRORS_FROM_ZERO * swaps.error[column])
    return effect / swaps.mean[column] + 0.0 if abs(swaps.mean[column]) > least else None

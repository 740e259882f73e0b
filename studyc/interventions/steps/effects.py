"""Sums the pairs up: each effect's mean and interval, and whether it stands in the whole search."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.steps import Artifact, Context, Cost, Row, Step
from studyc.spec.conversations import DAMAGE
from studyc.spec.measures import is_built_in
from studyc.stats.comparisons import Comparison
from studyc.stats.effects import change_of_share, is_yes_or_no, rounding_of
from studyc.stats.intervals import Means, columns_of, means_over_units
from studyc.stats.verdicts import Evidence
from studyc.steps.recurrence import support_of_any

from .cautions import agreement, cautions_of
from .controls import Controls
from .damage import judged_length
from .grid import Grid
from .headlines import Tried, asked_rows, headline_rows, labels_of
from .listing import example_rows, generation_rows
from .pairs import NATURAL
from .search import Search, Searched

_NO_CHANGE = 1e-4
_ERRORS_FROM_ZERO = 2


class Effects(Step):
    kind = "effects"
    version = 10

    searches: tuple[Search, ...]
    most_listed: int | None
    """The rows of `example_effects` for each search. None lists all."""
    as_written: Step | None
    """In a variant, it has the findings of the study as written."""

    def compute(self, context: Context) -> Artifact:
        counts = [_count(search.grid, context) for search in self.searches]
        tables: dict[str, list[Row]] = defaultdict(list)
        findings = context.read(self.as_written).tables["findings"] if self.as_written else []
        asked = [row for row in findings if row["verdict"] == "yes"]
        for number, (search, count) in enumerate(zip(self.searches, counts, strict=True)):
            # Each search gets a share of the rate of false findings, by the effects that it tries.
            summed = _Summed(search, context, search.effect_level * count / sum(counts))
            for table, row in summed.effect_rows():
                tables[table].append(row)
            tables["_headlines"] += [row | {"search": number} for row in summed.headlines(asked)]
            tables["_sound"] += [row | {"search": number} for row in summed.sound_effects()]
            tables["generations"] += generation_rows(summed)
            tables["gradient_checks"] += summed.checks
            tables["example_effects"] += example_rows(summed, self.most_listed)
        return Artifact(tables=tables)

    def cost(self, examples: int, width: int) -> Cost:
        grids = (grid for each in self.searches for grid in (each.grid, each.controls) if grid)
        shares = (step for grid in grids for layer in grid.layers for step in layer)
        size = sum(step.cost(0, 0).disk_at_most for step in shares)
        listed = 150 * size
        if self.most_listed is not None:
            listed = min(listed, 600 * self.most_listed * len(self.searches))
        listed += 30 * size * any(each.setup for each in self.searches)
        return Cost(disk_at_most=listed, memory={"effects": 4 * size})


def _count(grid: Grid, context: Context) -> int:
    return len(grid.site_sets) * len(grid.positions(context)) * len(grid.measures)


@dataclass
class _Summed(Searched):
    false_rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        grid = self.search.grid
        claimed = [measure for measure in grid.measures if measure not in DAMAGE] or grid.measures
        self.tried: dict[str, list[Tried]] = {measure: [] for measure in claimed}
        self.why_untried = "no pair of prompts can be matched at any position"

    @cached_property
    def _texts(self) -> list[NDArray[np.int32]]:
        return [self.search.grid.read(name, self.context) for name in ("texts", "unchanged_texts")]

    @property
    def _is_controlled(self) -> bool:
        """Sparing some sites should do less than random sets, so those test no claim."""
        controls = self.search.controls
        return controls is not None and bool(
            controls.layers[0][0].audit or not controls.site_sets[0].spares
        )

    def headlines(self, asked: list[Row]) -> Iterator[Row]:
        """Once `effect_rows` has run."""
        for measure, tried in self.tried.items():
            if tried:
                yield from headline_rows(tried, has_controls=self._is_controlled)
                if measure != "kl" or self._is_controlled:
                    yield from asked_rows(tried, asked)
            else:
                labels = labels_of(dict(self.search.labels)) | {"qualifier": measure}
                evidence = Evidence("effect", obstacle=self.why_untried, labels=labels)
                yield {"is_leader": False, "evidence": evidence.as_row()}

    def sound_effects(self) -> Iterator[Row]:
        """The significant ones that nothing casts doubt on, where there are several to try."""
        for tried in self.tried.values():
            for each in tried if tried[1:] else ():
                if each.row["significant"] and not each.doubt:
                    yield {"labels": each.labels, "estimate": each.row["effect"]}

    def effect_rows(self) -> Iterator[tuple[str, Row]]:
        """Each with its table."""
        search = self.search
        shape = self.effects.shape[1:]
        controls, dissected = self._controls()
        effects = self._means(self.effects)
        # A pair has a position or lacks it at every site alike.
        there = np.where(np.isfinite(self.effects).any(axis=1), 1, np.nan)
        swaps = self._means(there * (self.swapped - self.baseline)[:, None])
        steps = (step for shares in search.grid.layers for step in shares)
        paths = {row["path"] for step in steps for row in self.context.read(step).tables["_paths"]}
        approximate = search.grid.measures if search.labels["method"] == "gradient" else ()
        estimated = {name: agreement(self.checks, name) for name in approximate}
        for column, (trial, position, measure) in enumerate(product(*map(range, shape))):
            shared = position * shape[2] + measure
            count = int(effects.n_examples[column])
            row = self.labels(trial, position, measure) | self.positions[position]
            row |= {"position_order": position, "layout": " and ".join(sorted(paths)) or None}
            row |= {"n_examples": count, "n_units": effects.n_units[column]}
            site_set = search.grid.site_sets[trial]
            if reason := self.pairs.reason or self._why_declined(trial):
                self.why_untried = reason
                yield (
                    "intervention_effects",
                    row | {"caution": f"nothing was tried, since {reason}"},
                )
                continue
            recurring = [each.holds(self.context) for each in search.recurrences[trial]]
            row["recurs"] = any(recurring) if recurring else None
            row["n_unmatched"] = len(self.units) - count
            by_example = self.baseline[:, measure], self.effects[:, trial, position, measure]
            if count:
                row["fraction"] = None
                row |= figures_of(effects, column, *by_example, row["measure"], search.dtype)
                if count == np.nansum(there[:, position, measure]):
                    row["fraction"] = _fraction(row["effect"], swaps, shared)
            estimate = estimated.get(row["measure"])
            notes = list[str]()
            verdict = dict[str, Any]()
            if self.is_exact[trial, position, measure]:
                estimate, row["method"] = None, "exact"
            if controls and count:
                changed = map(str, site_set.sites(self.context))
                sites = [dissected[site] for site in changed if site in dissected]
                verdict, notes = controls.verdict(column, row, sites)
                yield "audits", verdict
                yield from (("effect_controls", each) for each in controls.rows(column, row))
            notes += cautions_of(
                row, estimate, search.fitted_at, search.dtype, is_fitted=search.is_fitted
            )
            row["caution"] = "; ".join(notes) or None
            yield "intervention_effects", row
            if count and row["measure"] in self.tried:
                means = zip(search.grid.measures, effects.mean[column - measure :], strict=False)
                damage = None
                if not (is_built_in(row["measure"]) or row["measure"] in DAMAGE):
                    changed_texts, unchanged_texts = self._texts
                    n_tokens = judged_length(changed_texts[:, trial, position], unchanged_texts)
                    damage = search.damage.doubt(dict(means), n_tokens)
                self.tried[row["measure"]].append(
                    Tried(
                        row,
                        str(site_set),
                        bool(verdict.get("illusory")),
                        self._is_by_construction(row, trial, position, measure),
                        row["measure"] != "kl" and (row["fraction"] or 0) < 0,
                        partial(self._other_tests, controls, trial, column, row["measure"]),
                        damage,
                        self.pairs.row("_anchors").get(row["position"]),
                        is_yes_or_no(row["measure"], *by_example),
                    )
                )

    def _why_declined(self, trial: int) -> str | None:
        site_set = self.search.grid.site_sets[trial]
        probes = self.search.probes[trial]
        changed = site_set.sites(self.context)
        used = (p for site, p in zip(site_set.candidates, probes, strict=False) if site in changed)
        steps = filter(None, [site_set.ranking, *used])
        return next(filter(None, (self.context.read(step).reason for step in steps)), None)

    def _other_tests(
        self, controls: Controls | None, trial: int, column: int, measure: str, sign: float
    ) -> tuple[Comparison, ...]:
        search = self.search
        context = self.context
        with_sets = not search.grid.site_sets[trial].spares
        return (
            *(
                controls.against_random(column, measure, sign, with_sets=with_sets)
                if controls
                else ()
            ),
            *support_of_any(search.recurrences[trial], context),
            *([search.support.comparison(context)] if search.support else ()),
        )

    def _is_by_construction(self, row: Row, trial: int, position: int, measure: int) -> bool:
        """Whether it is the residual stream at the output, or where that holds the whole swap."""
        sites = self.search.grid.site_sets[trial].sites(self.context)
        streams = [site for site in sites if site.part in ("residual", "embeddings")]
        if row["probe"] or not streams or not row["effect"]:
            return False
        effects = self.effects[:, trial, position, measure]
        swaps = (self.swapped - self.baseline)[:, measure]
        there = np.isfinite(effects)
        is_whole = np.allclose(effects[there], swaps[there], rtol=1e-3, atol=1e-3)
        return bool(is_whole or max(streams).layer == self.search.n_layers - 1)

    def _controls(self) -> tuple[Controls | None, dict[str, Row]]:
        """With what dissection found at each site."""
        if (grid := self.search.controls) is None or not len(self.effects):
            return None, {}
        audits = [step.audit for step, *_ in grid.layers if step.audit]
        names = grid.layers[0][0].controls
        count = len(self.effects)
        tried = grid.read("effects", self.context).reshape(
            count, len(grid.site_sets), len(names), -1
        )
        named = {name: tried[:, :, index].reshape(count, -1) for index, name in enumerate(names)}
        rows = (
            row for each in audits for row in self.context.read(each.dissected).tables["_sites"]
        )
        is_natural = self.search.labels["replacement"] in NATURAL
        controls = Controls(
            self.effects.reshape(count, -1), named, self.units, is_natural=is_natural
        )
        return controls, {row["site"]: row for row in rows}

    def _means(self, values: NDArray[Any]) -> Means:
        flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
        return means_over_units(flat, self.units, false_rate=self.false_rate)


def figures_of(
    means: Means,
    column: int,
    baseline: NDArray[Any],
    effects: NDArray[Any],
    measure: str,
    dtype: str,
) -> Row:
    """`baseline` and `effects` are the column's, for each example."""
    # A measure of text can be empty under one change and not under another.
    is_measured = np.isfinite(effects)
    before = baseline[is_measured].mean(dtype=float)
    change = means.estimate(column)
    if is_yes_or_no(measure, baseline, effects):
        change = change_of_share(change, means.n_units[column])
    elif measure == "kl":
        change = change.widened(1, 0, np.inf)
    is_real = abs(change.value) > rounding_of(measure, dtype, before)
    return {
        "baseline": before,
        "value": before + change.value,
        **{name: x for name, x in columns_of("effect", change).items() if x is not None},
        "significant": bool(means.significant[column] and is_real),
        "wrong_way": float(np.mean(effects[is_measured] * change.value < 0)),
    }


def _fraction(effect: float, swaps: Means, column: int) -> float | None:
    least = np.fmax(_NO_CHANGE, _ERRORS_FROM_ZERO * swaps.error[column])
    return effect / swaps.mean[column] + 0.0 if abs(swaps.mean[column]) > least else None

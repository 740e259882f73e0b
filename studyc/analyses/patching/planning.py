"""The steps of a patch or an ablation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from studyc.core.plan import Labels
from studyc.core.sites import Site
from studyc.core.steps import Step
from studyc.planning.planner import Fit, Planner, ReadPoint, variant_label
from studyc.spec.measures import measures_of
from studyc.spec.positions import field_names
from studyc.steps.editors import Fitted
from studyc.steps.splits import Parts

from .steps.effects import Effects, Grid, Largest, Search
from .steps.means import Average
from .steps.pairs import Pairs, Prompted
from .steps.replace import Replace, Setup, Trial
from .thresholds import PatchingThresholds

if TYPE_CHECKING:
    from .options import Replacing

# A share of the pairs is what one worker takes. Each checks its layout, so none is too small.
_LEAST_SHARE = 32
_MOST_SHARES = 64
_EVERYWHERE = ("each", "all")


def plan_intervention(name: str, spec: Replacing, planner: Planner) -> None:
    searches = [
        each.search()
        for model, task in spec.covered(planner.study)
        for point in planner.points(model, task)
        if point.read_at == planner.study.tasks[task].read_at[0]
        for each in _sweeps(name, spec, planner, point)
        if each.trials
    ]
    if searches:
        options = {"searches": tuple(searches), "by_example": spec.by_example}
        options |= {"seed": planner.study.seed, "size": f"sweeps: {len(searches):,}"}
        planner.draft.share(Effects, {"intervention": name}, options.copy)


def _sweeps(name: str, spec: Replacing, planner: Planner, point: ReadPoint) -> Iterator[_Sweep]:
    """Without a probe, all positions share one. With one, each position has its own subspace."""
    at = spec.at or planner.study.tasks[point.task].read_at
    if spec.through is None:
        yield _Sweep(name, spec, planner, point, at)
        return
    probe = planner.study.probes[spec.through]
    concepts: Sequence[str | None] = planner.study.concepts_of(probe, point.task) or [None]
    for position in at:
        there = point if position in _EVERYWHERE else replace(point, read_at=position)
        for concept in concepts:
            for fit in probe.fits(spec.through, planner, there, concept):
                yield _Sweep(name, spec, planner, there, (position,), concept, fit)


@dataclass(frozen=True)
class _Sweep:
    name: str
    spec: Replacing
    planner: Planner
    point: ReadPoint
    at: tuple[str, ...]
    concept: str | None = None
    fit: Fit | None = None

    @cached_property
    def trials(self) -> list[Trial]:
        return self.spec.trials(self.point.model.layers, self.point.model.extents)

    @property
    def about(self) -> Labels:
        about = {"intervention": self.name, **self.point.prompt_labels}
        if self.fit is None:
            return about
        return about | {
            "at": self.at[0],
            "concept": self.concept,
            **variant_label(self.fit.variant),
        }

    def search(self) -> Search:
        spec, study, task = self.spec, self.planner.study, self.point.task
        thresholds = study.thresholds_of(task, PatchingThresholds)
        grid, exact = self._grid(spec.method), None
        if spec.method == "gradient" and thresholds.gradient_checks:
            count = thresholds.gradient_checks
            exact = self._grid(
                "exact", self.planner.draft.add(Largest, self.about, grid=grid, count=count)
            )
        unit = self.planner.datasets[task].answer_unit
        labels: dict[str, Any] = {
            "intervention": self.name,
            "type": spec.type,
            **self.point.prompt_labels,
        }
        labels |= {"counterfactual": spec.counterfactual, "probe": spec.through}
        labels |= {"concept": self.concept, "widths": self.about.get("widths")}
        labels |= {"replacement": spec.source, "path": spec.path, "method": spec.method}
        labels["unit"] = unit and unit.column
        probes = tuple(map(self._probes, grid.trials))
        fitted_at = self.point.read_at if self.fit and self.at[0] in _EVERYWHERE else None
        dtype = grid.layers[0][0].weights.dtype
        return Search(
            labels, grid, exact, probes, spec.source, fitted_at, thresholds.effect_level, dtype
        )

    def _grid(self, method: Literal["exact", "gradient"], only: Step | None = None) -> Grid:
        by_layer: dict[int, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            by_layer[trial[0].layer].append(trial)
        count = len(self.planner.datasets[self.point.task].table.rows)
        count = min(count, self.spec.examples or count)
        size = max(_LEAST_SHARE, -(-count // _MOST_SHARES))

        def step(layer: int, start: int) -> Replace:
            sites, stop = (
                [site for trial in by_layer[layer] for site in trial],
                min(count, start + size),
            )
            about = {**self.about, "layer": layer, "examples": f"examples {start + 1} to {stop}"}
            return self.planner.draft.add(
                Replace,
                about | ({"check": "exactly"} if only else {}),
                weights=self.point.model.origin,
                setup=self._setup,
                share=(start, start + size),
                method=method,
                trials=tuple(by_layer[layer]),
                probes=self._probes(sites),
                average=self._average(layer, sites),
                only=only,
                size=f"examples × sites: {stop - start:,} × {len(by_layer[layer]):,}",
            )

        layers = tuple(tuple(step(n, start) for start in range(0, count, size)) for n in by_layer)
        trials = tuple(trial for own in by_layer.values() for trial in own)
        return Grid(self._setup.pairs, layers, trials, self._setup.measures)

    def _probes(self, sites: Sequence[Site]) -> tuple[Fitted, ...]:
        return tuple(map(self.fit.at, sites)) if self.fit else ()

    def _average(self, layer: int, sites: list[Site]) -> Average | None:
        if self.spec.source != "mean":
            return None
        return self.planner.draft.add(
            Average,
            {**self.about, "layer": layer},
            weights=self.point.model.origin,
            pairs=self._setup.pairs,
            tokens=self._setup.prompted.donors,
            sites=tuple(sites),
            size=f"sites: {len(sites):,}",
        )

    @cached_property
    def _setup(self) -> Setup:
        spec, planner, point = self.spec, self.planner, self.point
        own, other = planner.tokens(point), planner.tokens(point, spec.counterfactual)
        prompted = Prompted(other, own) if spec.source == "example" else Prompted(own, other)
        measures = measures_of(spec.measure, planner.study.tasks[point.task])
        pairs = planner.draft.add(
            Pairs,
            self.about,
            prompted=prompted,
            n_effects=len(self.trials) * len(measures),
            **self._pairing(),
        )
        whole, direct = planner.whole(point), spec.path == "direct"
        return Setup(pairs, prompted, planner.grade(point), spec.source, measures, whole, direct)

    def _pairing(self) -> dict[str, Any]:
        spec, planner, point = self.spec, self.planner, self.point
        dataset = planner.datasets[point.task]
        other, rows = dataset.counterfactuals.get(spec.counterfactual or ""), dataset.table.rows
        split = planner.split(point, Site(0), self.concept) if spec.is_tested else None
        assert dataset.answer_unit is not None
        return {
            "checkpoint": planner.tokens(point).checkpoint,
            "present": np.flatnonzero(other.present) if other else np.arange(len(rows)),
            "keep": planner.keep(point),
            "part": split and Parts(split, ("test",)),
            "source": spec.source,
            "has_counterfactual": other is not None,
            "at": tuple(
                (at, None if at in _EVERYWHERE else planner.position(replace(point, read_at=at)))
                for at in self.at
            ),
            "field_names": tuple(field_names(dataset.prompts[point.prompt].fields)),
            "units": dataset.answer_unit.codes,
            "rows": tuple(rows),
            "most": spec.examples,
            "is_listed": spec.by_example,
            "seed": planner.study.seed,
            "size": f"{len(rows):,} examples",
        }

"""The steps of a linear or tensor-product probe."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, cast

from studyc.core.plan import Export, Labels
from studyc.core.sites import Site
from studyc.data.targets import Structure
from studyc.planning.planner import Fit, Planner, ReadPoint, variant_label
from studyc.spec.study import counterpart

from .methods.readout import ProbeDesign
from .methods.rule import TrainingRule
from .steps.inspection import Compare, Embeddings
from .steps.scoring import Evaluate
from .steps.training import Train
from .thresholds import TrainedThresholds

if TYPE_CHECKING:
    from .options import TprProbe, TrainedProbe


def plan_probe(name: str, probe: TrainedProbe, planner: Planner) -> None:
    for cell in planner.cells(name, probe):
        target = _Target(name, probe, cell.point, cell.concept, planner)
        for widths in probe.sweep(target.structure):
            row = {"cell": cell.number, "type": probe.type, **widths}
            labels = {"trained_probe": planner.draft.number("trained_probes", "trained_probe", row)}
            _plan_scores(target, cell.site, widths, labels)
            if widths:
                _plan_inspection(target, cell.site, widths, labels)


def fits_of(
    name: str, probe: TrainedProbe, planner: Planner, point: ReadPoint, concept: str
) -> Iterator[Fit]:
    target = _Target(name, probe, point, concept, planner)
    for widths in probe.sweep(target.structure):
        yield Fit(widths, partial(target.train, widths=widths))


@dataclass(frozen=True)
class _Target:
    """A probe of one concept at one read point. Its site and its widths are still open."""

    name: str
    probe: TrainedProbe
    point: ReadPoint
    concept: str
    planner: Planner

    @property
    def structure(self) -> Structure:
        return self.planner.structure(self.point.task, self.concept, binned=self.probe.takes_bins)

    @property
    def thresholds(self) -> TrainedThresholds:
        return self.planner.study.thresholds_of(self.point.task, TrainedThresholds)

    def about(self, site: Site, widths: dict[str, int]) -> Labels:
        return {**self.point.cell_labels(site, self.name, self.concept), **variant_label(widths)}

    def train(self, site: Site, widths: dict[str, int], *, shuffled: bool = False) -> Train:
        planner = self.planner
        feed = partial(planner.feeds.of, self.point, site, self.concept, self.probe.takes_bins)
        return planner.draft.add(
            Train,
            {**self.about(site, widths), **({"labels": "shuffled"} if shuffled else {})},
            feed=feed("train"),
            validation=feed("validation"),
            site=site,
            design=self._design(widths),
            shuffled=shuffled,
            rule=self.thresholds.rule(TrainingRule),
            seed=planner.study.seed,
            size=planner.size(self.point, site),
        )

    def _design(self, widths: dict[str, int]) -> ProbeDesign:
        probe, structure = self.probe, self.structure
        roles, fillers = len(structure.roles), len(structure.fillers)
        if probe.takes_bins:
            return ProbeDesign("mean_difference", roles, fillers, bias=True)
        rows, columns = structure.grid or (1, roles)
        items = {"role_dim": roles, "row_dim": rows, "column_dim": columns, "filler_dim": fillers}
        in_stream = self.point.task in self.planner.streams
        return ProbeDesign(
            "descent" if fillers else "ridge",
            roles,
            max(1, fillers),
            bias=roles == 1 if probe.bias is None else probe.bias,
            standardize=not in_stream if probe.standardize is None else probe.standardize,
            embeddings={k.removesuffix("_dim"): (items[k], dim) for k, dim in widths.items()},
        )


def _plan_scores(target: _Target, site: Site, widths: dict[str, int], labels: Labels) -> None:
    probe, planner, concept, own = target.probe, target.planner, target.concept, target.point
    train, about, draft = target.train(site, widths), target.about(site, widths), planner.draft
    draft.publish(train, labels)
    draft.exports.append(Export((train,), target.structure.axes))
    for point in _tested_at(target):
        is_transfer = point.task != own.task
        cut = (
            None
            if is_transfer or own.task in planner.streams
            else planner.grouping(own.task, concept)
        )
        score = draft.add(
            Evaluate,
            {**about, "test_task": point.task} if is_transfer else about,
            feed=planner.feeds.of(point, site, concept, probe.takes_bins, "test", own),
            site=site,
            probe=train,
            control=target.train(site, widths, shuffled=True) if probe.control else None,
            structure=target.structure,
            tested=planner.structure(point.task, concept, binned=probe.takes_bins),
            svd_ranks=getattr(probe, "svd_ranks", ()),
            predictions=probe.predictions,
            caveat=cut if isinstance(cut, str) else None,
        )
        draft.publish(score, {**labels, "test_task": point.task})


def _plan_inspection(target: _Target, site: Site, widths: dict[str, int], labels: Labels) -> None:
    draft, about = target.planner.draft, target.about(site, widths)
    shared = {"probe": target.train(site, widths), "structure": target.structure}
    neighbours = target.thresholds.isomap_neighbours
    draft.publish(draft.add(Embeddings, about, **shared, isomap_neighbours=neighbours), labels)
    if (name := cast("TprProbe", target.probe).compare_to) is not None:
        # The linear probe is trained here too if it does not list this cell itself.
        linear = replace(
            target, name=name, probe=cast("TrainedProbe", target.planner.study.probes[name])
        )
        draft.publish(draft.add(Compare, about, **shared, linear=linear.train(site, {})), labels)


def _tested_at(target: _Target) -> Iterator[ReadPoint]:
    own, planner = target.point, target.planner
    yield own
    for task in target.probe.test_on:
        if task != own.task and target.concept in planner.study.tasks[task].concepts:
            points = [p for p in planner.points(own.model.name, task) if p.model == own.model]
            prompt = counterpart(own.prompt, {point.prompt for point in points})
            read_at = counterpart(own.read_at, {point.read_at for point in points})
            yield from (p for p in points if (p.prompt, p.read_at) == (prompt, read_at))

"""Scores a trained probe on the activations of other models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from studyc.core.plan import Labels
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Row, Step
from studyc.data.targets import Structure
from studyc.errors import UserError
from studyc.models.checkpoints import Weights
from studyc.planning.planner import Cell, ReadPoint, variant_label
from studyc.spec.study import counterpart
from studyc.stats.verdicts import Evidence
from studyc.steps.feeds import TableFeed
from studyc.steps.held_out import HeldOut
from studyc.steps.judging import evidence_table

from .methods.readout import Readout
from .steps.evidence import ProbeClaims, after_training
from .steps.training import TrainedProbe
from .target import ProbeTarget


class ScoreOnModel(Step):
    kind = "model_transfer"

    probe: TrainedProbe
    control: TrainedProbe | None
    feed: TableFeed
    held_out: HeldOut
    structure: Structure

    def compute(self, context: Context) -> Artifact:
        trained = context.read(self.probe)
        if trained.reason:
            evidence = Evidence("transfers", obstacle=trained.reason)
        else:
            control = self.control and context.read(self.control)
            [evidence] = ProbeClaims(self.held_out, None, None).evidence(
                "transfers",
                self.feed,
                Readout.of(trained.arrays),
                (Readout.of(control.arrays), self.feed) if control and not control.reason else None,
                (self.structure, self.structure),
                context,
            )
            evidence = after_training(evidence, trained.row("trainings"), None)
        row: Row = dict(zip(("score", "low", "high"), evidence.estimate or (), strict=False))
        row |= {
            "baseline": evidence.baseline and evidence.baseline.value,
            "n_units": evidence.n_units,
        }
        row |= {"measure": evidence.measure, "reason": evidence.obstacle}
        return Artifact(tables={"model_transfers": [row]} | evidence_table([evidence]))


def plan_other_models(
    target: ProbeTarget, cell: Cell, widths: dict[str, int], labels: Labels
) -> None:
    planner, probe, site = target.planner, target.probe, cell.site
    subject = site, target.concept, probe.takes_bins
    for point in _in_other_models(target, site):
        at_home = planner.feeds.held_out(target.point, *subject)
        # The split stays that of the model that was trained on.
        tested = replace(planner.feeds.examples(point, *subject), parts=at_home.tested.parts)
        is_controlled = probe.control and not probe.control_by
        step = planner.draft.add(
            ScoreOnModel,
            {**target.about(site, widths), "test_model": point.model.label},
            probe=target.train(site, widths),
            control=target.train(site, widths, shuffled=True) if is_controlled else None,
            feed=cast(TableFeed, planner.feeds.of(point, *subject, "test")),
            held_out=replace(at_home, tested=tested),
            structure=target.structure,
        )
        planner.draft.publish(step, {**labels, "test_model": point.model.label})
        planner.judge(
            step, {**cell.numbered, **variant_label(widths), "qualifier": point.model.label}
        )


def _in_other_models(target: ProbeTarget, site: Site) -> Iterator[ReadPoint]:
    trained_at = target.point
    for name in target.probe.test_on_models:
        points = [
            p
            for p in target.planner.points(name, trained_at.task)
            if p.model is not trained_at.model
        ]
        prompt = counterpart(trained_at.prompt, {point.prompt for point in points})
        read_at = counterpart(trained_at.read_at, {point.read_at for point in points})
        for point in (p for p in points if (p.prompt, p.read_at) == (prompt, read_at)):
            other = point.model
            layers = (
                range(-1, other.origin.checkpoint.n_layers)
                if isinstance(other.origin, Weights)
                else other.layers
            )
            is_alike = other.extents.get(site.part) == trained_at.model.extents.get(site.part)
            if (
                other.reachable
                and trained_at.model.reachable
                and not (is_alike and site.layer in layers)
            ):
                raise UserError(
                    f"`{name}` has no `{site.name}` in layer {site.layer} like the probe's",
                    "a probe needs the same width; a `similarity` probe compares any two models",
                )
            yield point

"""The steps of a linear or tensor-product probe."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

from studyc.core.plan import Labels
from studyc.core.pooling import Pooling
from studyc.core.sites import Site
from studyc.core.steps import Step
from studyc.models.checkpoints import Weights
from studyc.planning.planner import Cell, Fit, Planner, ReadPoint, variant_label
from studyc.spec.study import counterpart
from studyc.steps.documents import Documents

from .comparing import plan_differences
from .options import TprKeys, TrainedKeys
from .other_models import plan_other_models
from .steps.differences import Scored
from .steps.inspection import Compare, Embeddings
from .steps.predictions import Predictions
from .steps.scoring import Evaluate
from .steps.token_scores import ScoreTokens
from .target import ProbeTarget
from .usage import usage_notes

_LISTED_UNASKED = 20_000


def plan_probe(name: str, probe: TrainedKeys, planner: Planner) -> None:
    first_output = len(planner.draft.outputs)
    for cell in planner.cells(name, probe):
        for pooling in probe.poolings(cell.point.read_at):
            target = ProbeTarget(name, probe, cell.point, cell.concept, planner, pooling)
            for widths in probe.sweep(target.structure):
                row = {"cell": cell.number, "type": probe.type, **widths, **target.pool_label}
                number = planner.draft.number("trained_probes", "trained_probe", row)
                _plan_scores(target, cell, widths, {"trained_probe": number})
                plan_other_models(target, cell, widths, {"trained_probe": number})
                if widths:
                    _plan_inspection(target, cell.site, widths, {"trained_probe": number})
    for about, fits in _rivals(planner, planner.draft.outputs[first_output:]):
        _plan_token_scores(about, fits, planner)
    _plan_predictions(probe, planner, planner.draft.outputs[first_output:])
    plan_differences(name, planner)


def fits_of(
    name: str, probe: TrainedKeys, planner: Planner, point: ReadPoint, concept: str
) -> Iterator[Fit]:
    """Of several poolings, it is the first."""
    target = ProbeTarget(name, probe, point, concept, planner, probe.poolings(point.read_at)[0])
    for widths in probe.sweep(target.structure):
        yield Fit(widths, partial(target.train, widths=widths))


def _plan_scores(target: ProbeTarget, cell: Cell, widths: dict[str, int], labels: Labels) -> None:
    site = cell.site
    probe = target.probe
    planner = target.planner
    concept = target.concept
    own = target.point
    train = target.train(site, widths)
    about = target.about(site, widths)
    draft = planner.draft
    draft.publish(train, labels)
    for point in _tested_at(target):
        is_transfer = point.task != own.task
        cut = (
            None
            if is_transfer or own.task in planner.streams
            else planner.grouping(own.task, concept)
        )
        controlled = probe.control and not (is_transfer and probe.control_by)
        dataset = planner.datasets.get(own.task)
        word = probe.control_by or (dataset and dataset.columns.sentences and "word")
        lookup = target.met(site, point, [word] if word and target.structure.fillers else [])
        met = None
        if dataset and is_transfer:
            met = target.met(site, point, target.shared_unit(point.task))
        claims = target.claims(site, point, lookup, met) if dataset else None
        has_alarms = claims is not None and target.structure.is_binary
        pools_itself = controlled and target.selects_tokens
        score = draft.add(
            Evaluate,
            {**about, "test_task": point.task} if is_transfer else about,
            feed=target.test_feed(site, point),
            site=site,
            probe=train,
            control=target.train(site, widths, shuffled=True) if controlled else None,
            control_feed=target.test_feed(site, point, shuffled=True) if pools_itself else None,
            structure=target.structure,
            tested=planner.structure(point.task, concept, binned=probe.takes_bins),
            svd_ranks=getattr(probe, "svd_ranks", ()),
            caveat=cut if isinstance(cut, str) else None,
            units=planner.units(point.task, concept) if dataset else None,
            refits=() if is_transfer else tuple(target.refits(site, widths)),
            lookup=lookup,
            met=met,
            claim="transfers" if is_transfer else "decodable",
            claims=claims,
            alarms=target.alarms(site, widths, point, claims) if claims and has_alarms else None,
            has_control_task=not is_transfer and probe.control_by is not None,
        )
        if not is_transfer:
            draft.exports.append(replace(score.export, notes=usage_notes(target, site)))
        draft.publish(score, {**labels, "test_task": point.task})
        tested = {"test_task": point.task} if is_transfer else {}
        planner.judge(
            score, {**cell.numbered, **variant_label(widths), **target.pool_label, **tested}
        )


def _plan_predictions(
    probe: TrainedKeys, planner: Planner, outputs: list[tuple[Labels, Step]]
) -> None:
    # A study that asks for some predictions gets only those, which its queries may rely on.
    is_asked = any(getattr(each, "predictions", False) for each in planner.study.probes.values())
    if is_asked and not probe.predictions:
        return
    for about, fits in _rivals(planner, outputs, each_alone=probe.predictions):
        score = cast(Evaluate, fits[0].score)
        fields = {
            "fits": tuple(fits),
            "structure": score.structure,
            "tested": score.tested,
            "most": None if probe.predictions else _LISTED_UNASKED,
        }
        planner.draft.share(Predictions, about, fields.copy)


def _plan_token_scores(about: Labels, fits: list[Scored], planner: Planner) -> None:
    scores = {str(fit.number): cast(Evaluate, fit.score) for fit in fits}
    first = next(iter(scores.values()))
    if "pool" not in about or first.alarms is None or first.alarms.lengths is None:
        return
    [model] = (each for each in planner.models if each.label == about["model"])
    read = first.alarms.lengths
    positive, meanings = first.structure.meanings[1], first.tested.meanings
    fields = {
        "weights": model.origin,
        "fits": tuple(fits),
        "sites": {number: score.site for number, score in scores.items()},
        "documents": Documents(cast(Weights, model.origin), read.tokens, read.position),
        "pooling": Pooling.parse(about["pool"]),
        "positive": meanings.index(positive) if positive in meanings else -1,
        "rows": tuple(planner.datasets[about["test_task"]].table.rows),
    }
    planner.draft.share(ScoreTokens, about, fields.copy)


def _rivals(
    planner: Planner, outputs: list[tuple[Labels, Step]], *, each_alone: bool = False
) -> list[tuple[Labels, list[Scored]]]:
    """The fits among which validation chooses, for each task that they are tested on."""
    among = () if each_alone else ("layer", "site", "widths")
    groups: dict[tuple[tuple[str, Any], ...], list[Scored]] = defaultdict(list)
    for labels, step in outputs:
        if isinstance(step, Evaluate) and labels["test_task"] in planner.datasets:
            about = {**step.about, "test_task": labels["test_task"]}
            key = tuple(item for item in about.items() if item[0] not in among)
            groups[key].append(Scored(labels["trained_probe"], 0, step.probe, step))
    return [(dict(key), fits) for key, fits in groups.items()]


def _plan_inspection(
    target: ProbeTarget, site: Site, widths: dict[str, int], labels: Labels
) -> None:
    draft = target.planner.draft
    about = target.about(site, widths)
    shared = {"probe": target.train(site, widths), "structure": target.structure}
    neighbours = target.thresholds.isomap_neighbours
    draft.publish(draft.add(Embeddings, about, **shared, isomap_neighbours=neighbours), labels)
    if (name := cast(TprKeys, target.probe).compare_to) is not None:
        # The linear probe is trained here too if it does not list this cell itself.
        linear = replace(
            target, name=name, probe=cast(TrainedKeys, target.planner.study.probes[name])
        )
        draft.publish(draft.add(Compare, about, **shared, linear=linear.train(site, {})), labels)


def _tested_at(target: ProbeTarget) -> Iterator[ReadPoint]:
    own = target.point
    planner = target.planner
    yield own
    for task in target.probe.test_on:
        if task != own.task and target.concept in planner.study.tasks[task].concepts:
            points = [
                p for p in planner.points(own.model.name, task, each=True) if p.model == own.model
            ]
            prompt = counterpart(own.prompt, {point.prompt for point in points})
            read_at = counterpart(own.read_at, {point.read_at for point in points})
            yield from (p for p in points if (p.prompt, p.read_at) == (prompt, read_at))

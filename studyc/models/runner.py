"""Runs trials exactly: each from its own layer, and from its first changed token.

`gradients.py` estimates the same trials, and `generation.py` generates text under them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from studyc.core.resuming import Recall, without_saving
from studyc.core.sites import Site, has_patterns
from studyc.errors import UserError
from studyc.models.agreement import adds_up
from studyc.models.hooks import HookTarget, Trial
from studyc.models.language_model import LanguageModel
from studyc.models.layouts import TokenBatch
from studyc.models.measures import Measurement
from studyc.models.passes import Hook, Pass, check_activations, with_rows
from studyc.models.paths import Path
from studyc.models.queries import LayoutName, Query, Span, Tokens
from studyc.models.recorders import BatchReader, Recorder
from studyc.models.spans import Spans

_PASSES_FOR_A_COPY = 8  # each copy costs one more unchanged pass, which so many trials must repay


@dataclass(frozen=True, eq=False)
class Observed:
    activations: dict[Site, Tensor]
    """By site, (spans, width), in the order of the queries."""
    columns: Tensor
    next_tokens: Tensor | None
    """For `kl`: each query's log-probabilities after its prompt."""


@dataclass(frozen=True, eq=False)
class TrialResults:
    """A recorder's columns, without any change and under each trial."""

    baseline: Tensor
    """(columns,)."""
    changed: Tensor
    """(trials, positions, columns). A measurement's are differences from the unchanged pass of the
    same batch, so that a trial that changes nothing has no effect in any precision."""
    path: LayoutName


@dataclass(frozen=True, eq=False)
class Measured:
    baseline: NDArray[Any]
    """Without any change, (examples, measures)."""
    effects: NDArray[Any]
    """What each trial adds to that, (trials, positions, examples, measures)."""
    path: LayoutName


def observe(
    model: LanguageModel,
    measurement: Measurement,
    sites: Collection[Site] = (),
    spans: Sequence[Sequence[Span]] = (),
) -> Observed:
    """One unchanged pass, which reads `sites` at each query's `spans`, and any measures."""
    spans = spans or [()] * len(measurement.queries)
    queries = [
        replace(query, positions=tuple(read))
        for query, read in zip(measurement.queries, spans, strict=True)
    ]
    last_layer = -1 if measurement.measures else max(0, max(sites).layer)
    device = model.network.device
    ends = torch.tensor([0, *map(len, spans)]).cumsum(0).tolist()
    widths = {site: model.network.extents[site.part].width for site in sites}
    activations = {site: torch.empty(ends[-1], w, device=device) for site, w in widths.items()}
    columns = torch.zeros(measurement.n_columns)
    next_tokens: dict[int, Tensor] = {}

    def run_batch(batch: TokenBatch) -> None:
        forward = Pass(model.network, batch, queries)
        with forward.reading(sites, forward.positions) as read:
            if measurement.measures:
                scorer = measurement.reader(forward, batch.members)
                columns[scorer.columns] = scorer()
                if "kl" in measurement.measures and scorer.next_tokens is not None:
                    next_tokens.update(zip(batch.members, scorer.next_tokens, strict=True))
            else:
                forward.run_to(max(sites).layer)
        check_activations(read)
        rows = [row for index in batch.members for row in range(ends[index], ends[index + 1])]
        places = torch.tensor(rows, dtype=torch.long, device=device)
        for site, part in read.items():
            activations[site][places] = part

    layout = model.layout(queries, last=last_layer, packed=not has_patterns(sites))
    list(model.in_batches(layout, run_batch))
    stacked = torch.stack([next_tokens[i] for i in range(len(queries))]) if next_tokens else None
    return Observed(activations, columns, stacked)


def read_attention(
    model: LanguageModel,
    prompts: Sequence[Tokens],
    layers: Collection[int],
    visit: Callable[[int, int, Tensor], None],
) -> None:
    """Calls `visit` with a prompt's number, a layer, and its weights (heads, tokens, tokens)."""
    queries = list(map(Query, prompts))

    def run_batch(batch: TokenBatch) -> None:
        def read(layer: int, weights: Tensor) -> Tensor:
            for index, of_row in zip(batch.members, weights, strict=True):
                visit(index, layer, of_row[:, : len(prompts[index]), : len(prompts[index])].float())
            return weights

        forward = Pass(model.network, batch, queries)
        with ExitStack() as stack:
            for layer in layers:
                stack.enter_context(forward.attending(layer, partial(read, layer)))
            forward.run_to(max(layers))

    list(model.in_batches(model.layout(queries, last=max(layers), packed=False), run_batch))


def measure_effects(
    model: LanguageModel,
    measurement: Measurement,
    targets: Sequence[HookTarget],
    trials: Sequence[Trial],
    **options: Any,
) -> Measured:
    """`run_trials` with its options, and the columns combined into measures."""
    outcome = run_trials(model, measurement, targets, trials, **options)
    columns = outcome.baseline.double()
    baseline = measurement.measure(columns)
    effects = [measurement.measure(columns + changes) - baseline for changes in outcome.changed]
    return Measured(baseline.numpy(), torch.stack(effects).numpy(), outcome.path)


def run_trials(
    model: LanguageModel,
    recorder: Recorder,
    targets: Sequence[HookTarget],
    trials: Sequence[Trial],
    *,
    path: Path | None = None,
    advance: Callable[[float], None] = lambda _: None,
    recall: Recall = without_saving,
) -> TrialResults:
    """Runs every trial at every target.

    Targets are copied within a batch, so that one pass serves several trials. A batch's readings
    stay on the device until its last pass.

    Parameters
    ----------
    targets
        Each of the recorder's queries needs one, which also gives its baseline.
    path
        Confines each change to it.
    advance
        Is told each further share of the work that is done.
    recall
        May give a batch that a killed run finished.
    """
    network = model.network
    if path and not adds_up(network):
        message = f"{network.name} normalises its residual stream, so no path can be taken alone"
        raise UserError(message, "remove `path` or `into`")
    queries = [replace(recorder.queries[t.query], positions=t.spans) for t in targets]
    rounds = [[index] for index in range(len(trials))] if path else _rounds(model, queries, trials)
    copies = max(map(len, rounds))
    copied = [query for query in queries for _ in range(copies)]
    senders = {site for trial in trials for site in trial.hooks}
    sites = {*senders, *(path.receivers if path else ())}
    layout = model.layout(copied, sites)
    baseline = torch.zeros(recorder.n_columns)
    n_positions = 1 + max(target.position for target in targets)
    changed = torch.zeros(len(trials), n_positions, recorder.n_columns)

    def read_batch(forward: Pass, reader: BatchReader, members: list[HookTarget]) -> NDArray[Any]:
        places = [_places_of(forward, members, copy, copies) for copy in range(copies)]
        needed = path.needed(forward, senders) if path else ((), Spans(forward.scored))
        with (
            forward.sparing(sites),
            forward.remembering({site.resume_layer for site in sites}),
            forward.reading(*needed) as unchanged,
        ):
            readings = [reader.read()]
        for indices in rounds:
            hooks = [
                Hook(site, spans, partial(with_rows, function, rows))
                for (spans, rows), index in zip(places, indices, strict=False)
                for site, function in trials[index].hooks.items()
            ]
            hooks = path.confined(forward, hooks, unchanged) if path else hooks
            with forward.sparing(sites), forward.changing(hooks):
                readings.append(reader.read(predicts=trials[indices[0]].predicts))
            advance(len(members) / len(copied) / len(rounds))
        return torch.stack(readings).cpu().numpy()

    def run_batch(batch: TokenBatch) -> None:
        forward = Pass(network, batch, copied)
        members = [targets[index // copies] for index in batch.members]
        reader = recorder.reader(forward, [target.query for target in members])
        readings = recall(
            f"{copies} {batch.members}", partial(read_batch, forward, reader, members)
        )
        unchanged, *results = reader.finish(torch.tensor(readings))
        baseline[reader.columns] = unchanged
        copy_of = torch.tensor(batch.members)[reader.places] % copies
        position_of = torch.tensor([target.position for target in members])[reader.places]
        for indices, result in zip(rounds, results, strict=True):
            used = copy_of < len(indices)
            trial_of = torch.tensor(indices)[copy_of[used]]
            changed[trial_of, position_of[used], reader.columns[used]] = result[used]

    list(model.in_batches(layout, run_batch))
    return TrialResults(baseline, changed, layout.path)


def targets_of(measurement: Measurement, spans: Sequence[Sequence[Span]]) -> list[HookTarget]:
    """For all queries, from each example's spans. A hook's rows are the examples' numbers."""
    return [
        HookTarget(query, tuple(changed), (example,) * len(changed))
        for example, changed in enumerate(spans)
        for query in measurement.of_example[example]
    ]


def _rounds(
    model: LanguageModel, queries: Sequence[Query], trials: Sequence[Trial]
) -> list[list[int]]:
    """The trials of each pass: enough that the tokens which run again fill about half a batch.

    A pass starts at its lowest trial. A CPU would pay for the blocks that the others then repeat,
    while an accelerator would pay more for passes that are nearly empty.
    """
    is_cpu = model.network.device.type == "cpu"
    groups: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for index in sorted(range(len(trials)), key=lambda index: trials[index].resume_layer):
        groups[trials[index].resume_layer if is_cpu else 0, trials[index].predicts].append(index)
    cuts = [0 if model.network.is_encoder else query.cut for query in queries]
    repeated = sum(len(query.tokens) - cut for query, cut in zip(queries, cuts, strict=True))
    shared = sum(map(len, {query.context for query in queries})) * any(cuts)
    wanted = max(model.batch_tokens // 2, shared) // repeated
    most = max(1, min(wanted, len(trials) // _PASSES_FOR_A_COPY if is_cpu else len(trials)))
    largest = max(map(len, groups.values()))
    copies = ceil(largest / ceil(largest / most))
    return [
        group[i : i + copies] for group in groups.values() for i in range(0, len(group), copies)
    ]


def _places_of(
    forward: Pass, members: Sequence[HookTarget], copy: int, copies: int
) -> tuple[Spans, Tensor]:
    """The spans of one copy of each target in a batch, and their rows."""
    is_this_copy = [index % copies == copy for index in forward.members]
    pairs = list(zip(members, is_this_copy, strict=True))
    spans = forward.spans(target.spans if is_wanted else () for target, is_wanted in pairs)
    rows = [row for target, is_wanted in pairs if is_wanted for row in target.rows]
    return spans, spans.slots.new_tensor(rows)

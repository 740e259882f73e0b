"""A loaded model that captures activations and runs interventions, by the fastest sound path."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from studyc.core.sites import Site
from studyc.errors import UserError
from studyc.models.adapters import adapter_of
from studyc.models.agreement import (
    check_causal,
    decodes_alone,
    keeps_branches_apart,
    padding_agrees,
    resumes_soundly,
    tree_agrees,
)
from studyc.models.checkpoints import Weights
from studyc.models.devices import Placement, is_out_of_memory
from studyc.models.layouts import Layout, LayoutName, Plain, TokenBatch, TokenRow, Tree
from studyc.models.loading import untrained_module
from studyc.models.network import Network
from studyc.models.passes import Pass
from studyc.models.queries import Edit, Query, Recall, Score, Shifts
from studyc.models.spans import Spans

T = TypeVar("T")
LogitReducer = Callable[[Tensor], Tensor]
"""Reduces logits (positions, vocabulary) while they are still on the device."""

_BATCH_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 16_384}
_COPIES = 64  # of a query, to run as many trials in one pass beside one copy of its prefix
_KEPT_FOR_GRADIENTS = 4  # times the memory of a token
_PADDING_TO_A_BATCH = 12  # so small a share of a batch costs as much as starting another
_WORTH_PACKING = 0.85  # a tree's wider attention eats a smaller saving than this


@dataclass(frozen=True, eq=False)
class Captured:
    """What one batch of queries gave."""

    members: list[int]
    activations: dict[Site, NDArray[np.float32]]
    """By site, (members, positions, width)."""
    scores: list[Score]
    path: LayoutName


@dataclass(frozen=True, eq=False)
class Intervened:
    baseline: list[Score]
    edited: list[list[Score]]
    """By edit, then by query. Each shares its batches with the baseline."""
    path: LayoutName


class LanguageModel:
    def __init__(self, module: Any, *, fast: bool = True) -> None:
        self.network = Network(module)
        self.batch_tokens = _BATCH_TOKENS.get(self.network.device.type, 4096)
        self._fast = fast
        self._passed: set[Hashable] = set()
        check_causal(self.network)

    @classmethod
    def load(cls, weights: Weights, placement: Placement) -> "LanguageModel":
        adapter = adapter_of(weights.checkpoint)
        if weights.drawn_from is None:
            return cls(adapter.load(weights, placement))
        return cls(untrained_module(weights, placement, adapter.build))

    @cached_property
    def decodes_alone(self) -> bool:
        return self._fast and decodes_alone(self.network)

    def unembedding(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """The output layer's rows as directions in the blocks' outputs, (tokens, width)."""
        rows, _ = self.network.head_rows(torch.tensor(tokens))
        return self.network.in_blocks_space(rows).cpu().numpy()

    def capture(
        self,
        queries: Sequence[Query],
        sites: Sequence[Site],
        *,
        score: bool,
        done: Set[int] = frozenset(),
    ) -> Iterator[Captured]:
        """Reads `sites` at each query's positions, a batch at a time and in any order.

        Queries that differ only in their positions share a pass. Batches that are `done` are
        skipped, and the others stay as they were: in half precision, an activation moves with its
        batch.
        """
        merged, groups = _merged(queries)
        layout = self.layout(merged, last=-1 if score else max(0, max(sites).layer))

        def run(batch: TokenBatch) -> Captured:
            forward = Pass(self.network, batch, merged)
            with forward.sparing(sites), forward.reading(sites, forward.positions) as found:
                scores = forward.score() if score else []
                if not score:
                    forward.run_to(max(sites).layer)
            own = [groups[index] for index in batch.members]
            members = [member for group in own for member in group]
            shape = (len(members), len(queries[0].positions), -1)
            activations = {site: part.cpu().numpy().reshape(shape) for site, part in found.items()}
            scores = [each for each, group in zip(scores, own, strict=False) for _ in group]
            return Captured(members, activations, scores, layout.path)

        finished = {index for index, group in enumerate(groups) if all(i in done for i in group)}
        for found in self.in_batches(layout, run, finished):
            for row, index in enumerate(found.members):
                if self._straddles(queries[index]):
                    self._mend_start(queries[index], found, row)
            yield found

    def intervene(
        self,
        queries: Sequence[Query],
        edits: Sequence[Edit],
        advance: Callable[[float], None] = lambda _: None,
        *,
        normalised: bool = False,
        recall: Recall = lambda _, compute: compute(),
    ) -> Intervened:
        """Scores the queries unchanged, and under each edit at their one position.

        `advance` is told each further share of the work that is done. With `normalised`, the
        scores are log-probabilities. `recall` may give a batch that a killed run finished.
        """
        layout = self.layout(queries, {edit.site for edit in edits})

        longest = max(len(query.scored) for query in queries)

        def compute(batch: TokenBatch) -> NDArray[Any]:
            forward = Pass(self.network, batch, queries)
            with forward.remembering({edit.site.settled for edit in edits}):
                scores = [forward.score(normalised=normalised)]
            for edit in edits:
                with forward.editing(edit):
                    scores.append(forward.score(predict=edit.predicts, normalised=normalised))
                advance(len(batch.members) / len(queries) / len(edits))
            return np.array([[score.as_row(longest) for score in each] for each in scores])

        def run(batch: TokenBatch) -> dict[int, list[Score]]:
            rows = recall(str(batch.members), partial(compute, batch)).swapaxes(0, 1).tolist()
            return {i: list(map(Score.of, own)) for i, own in zip(batch.members, rows, strict=True)}

        by_query = {k: v for part in self.in_batches(layout, run) for k, v in part.items()}
        baseline, *edited = map(list, zip(*(by_query[i] for i in range(len(queries))), strict=True))
        return Intervened(baseline, edited, layout.path)

    def read_everywhere(
        self, tokens: NDArray[np.int64], sites: Collection[Site]
    ) -> dict[Site, Tensor]:
        """The sites at every position of equally long sequences, left on the device.

        Each is (sequences × positions, width).
        """
        queries = [Query(tuple(row)) for row in tokens.tolist()]

        def run(batch: TokenBatch) -> dict[Site, Tensor]:
            forward = Pass(self.network, batch, queries)
            slots = torch.arange(batch.inputs["input_ids"].numel(), device=self.network.device)
            with forward.reading(sites, Spans(slots)) as found:
                forward.run_to(max(sites).layer)
            return found

        parts = list(self.in_batches(Plain(queries), run))
        return {site: torch.cat([part.pop(site) for part in parts]) for site in sites}

    def predict_everywhere(self, tokens: NDArray[np.int64], read: LogitReducer) -> NDArray[Any]:
        """What `read` makes of the logits, (sequences, positions, ...)."""
        queries = [Query((first,), tuple(rest), look_past=True) for first, *rest in tokens.tolist()]

        def run(batch: TokenBatch) -> NDArray[Any]:
            return read(Pass(self.network, batch, queries).logits()).cpu().numpy()

        found = np.concatenate(list(self.in_batches(Plain(queries), run)))
        return found.reshape(*tokens.shape, *found.shape[1:])

    def steer(
        self, queries: Sequence[Query], shifts: Shifts, read: LogitReducer
    ) -> tuple[list[NDArray[Any]], LayoutName]:
        """For each query, what `read` makes of its logits: (trials, scored positions, ...)."""
        trials = shifts.amounts.shape[2]
        passes = -(-trials // _COPIES)
        copies = -(-trials // passes)
        copied = [query for query in queries for _ in range(copies)]
        lowest = min(shifts.sites, key=lambda site: site.settled)
        layout = self.layout(copied, [lowest])
        arrays = shifts.directions, shifts.amounts
        directions, amounts = (torch.tensor(each, device=self.network.device) for each in arrays)

        def run(batch: TokenBatch) -> dict[int, NDArray[Any]]:
            forward, first = Pass(self.network, batch, copied), lowest.settled
            with forward.remembering([first]):
                forward.run_to(first)
            members = torch.tensor(batch.members, device=self.network.device)
            own, outputs = directions[:, members // copies], []
            for index in range(passes):
                trial = (members % copies * passes + index).clamp(max=trials - 1)
                vectors = (amounts[:, members // copies, trial, :, None] * own).sum(dim=2)
                with forward.shifting(dict(zip(shifts.sites, vectors, strict=True))):
                    outputs.append(read(forward.logits()))
            ends = np.cumsum([len(copied[member].scored) for member in batch.members])
            parts = np.split(torch.stack(outputs).cpu().numpy(), ends[:-1], axis=1)
            return dict(zip(batch.members, parts, strict=True))

        found = {k: v for part in self.in_batches(layout, run) for k, v in part.items()}
        return [
            np.concatenate([found[start + copy] for copy in range(copies)])[:trials]
            for start in range(0, len(copied), copies)
        ], layout.path

    def layout(
        self,
        queries: Sequence[Query],
        edited: Collection[Site] = (),
        last: int = -1,
        *,
        packed: bool = True,
    ) -> Layout:
        """The fastest that passes its checks. They depend on nothing that ran before."""
        network = self.network
        if edited and any(map(self._straddles, queries)):
            raise UserError(
                f"{network.name} changes its position encoding after {network.boundary:,} tokens, "
                "and an answer that crosses that length cannot be intervened on",
                "leave such examples out with `where`",
            )
        plain = Plain(queries, network.boundary, masked=network.is_encoder)
        settled = sorted({site.settled for site in edited})
        resumes = partial(self._holds, resumes_soundly, tuple(n for n in settled if n >= 0))
        if self._fast and packed and not network.is_encoder:
            cuts = [query.cut for query in queries] if edited else None
            tree = Tree(queries, network.longest_row, cuts)
            size, plain_size = (sum(row.size for row in each.rows) for each in (tree, plain))
            if (
                tree.fits
                and (edited or size <= _WORTH_PACKING * plain_size)
                and self._holds(keeps_branches_apart, tree.path)
                and resumes(as_tree=True)
                and tree_agrees(network, tree, queries, min(edited, default=None))
            ):
                return tree
        if not padding_agrees(network, plain, queries, last):
            plain = Plain(queries, single=True, masked=network.is_encoder)
        plain.resumes = self._fast and resumes(as_tree=False)
        return plain

    def _holds(self, check: Callable[..., bool], subject: Hashable, **options: bool) -> bool:
        """A check of the model alone. A failure may be one of memory, and is not kept."""
        key = check, subject, *options.items()
        if key not in self._passed and check(self.network, subject, **options):
            self._passed.add(key)
        return key in self._passed

    def _straddles(self, query: Query) -> bool:
        return len(query.context) <= self.network.boundary < len(query.tokens)

    def _mend_start(self, query: Query, found: Captured, row: int) -> None:
        """The prompt and the answer's start take the short encoding, as they do in decoding."""
        count = self.network.boundary - len(query.context)
        early = np.array([span.stop <= self.network.boundary for span in query.spans], dtype=bool)
        positions = tuple(at if fits else 0 for at, fits in zip(query.spans, early, strict=True))
        start = Query(query.context, query.targets[:count], positions, look_past=True)
        for again in (
            self.capture([start], list(found.activations), score=False) if positions else ()
        ):
            for site, rows in found.activations.items():
                rows[row, early] = again.activations[site][0, early]
        if found.scores:
            top = self.predict_everywhere(np.array([start.tokens]), lambda x: x.max(-1).indices)
            predicted = tuple(top[0, query.scored.start :].tolist())
            whole = found.scores[row]
            found.scores[row] = replace(whole, predicted=predicted + whole.predicted[count + 1 :])

    def in_batches(
        self,
        layout: Layout,
        run: Callable[[TokenBatch], T],
        done: Set[int] = frozenset(),
        *,
        gradients: bool = False,
    ) -> Iterator[T]:
        start = 0
        while start < len(layout.rows):
            size = layout.rows[start].size * (_KEPT_FOR_GRADIENTS if gradients else 1)
            count = max(1, self.batch_tokens // size)
            rows = layout.rows[start : start + count]
            rows = list(takewhile(partial(layout.may_share, rows[0]), rows))
            rows = _without_much_padding(rows, self.batch_tokens // _PADDING_TO_A_BATCH)
            if all(member in done for row in rows for member in row.members):
                start += len(rows)
                continue
            try:
                with torch.enable_grad() if gradients else torch.inference_mode():
                    result = run(layout.batch(rows, self.network.device, self.network.dtype))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(rows) == 1:
                    raise UserError(
                        f"{self.network.device} has no memory for a row of {rows[0].size} tokens",
                        "use a smaller `dtype`, shorter prompts or a larger device",
                    ) from None
                self.batch_tokens = sum(row.size for row in rows) // 2
            else:
                start += len(rows)
                yield result


def _without_much_padding(rows: list[TokenRow], most: int) -> list[TokenRow]:
    """Ends a batch before much shorter rows, which the next one takes with less padding."""
    drops = (
        i for i in range(1, len(rows)) if (rows[i - 1].size - rows[i].size) * (len(rows) - i) > most
    )
    return rows[: next(drops, len(rows))]


def _merged(queries: Sequence[Query]) -> tuple[list[Query], list[list[int]]]:
    """One query for all that ask the same of the same tokens, and the indices of those."""
    groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, query in enumerate(queries):
        groups[query.context, query.targets, query.look_past, query.mask].append(index)
    return [
        replace(
            queries[group[0]], positions=tuple(at for i in group for at in queries[i].positions)
        )
        for group in groups.values()
    ], list(groups.values())

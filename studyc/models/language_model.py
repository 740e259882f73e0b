"""A loaded model, which lays queries out in batches by the fastest sound path."""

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

from studyc.core.resuming import NUMBERS_AT_ONCE
from studyc.core.sites import Site, has_patterns
from studyc.errors import UserError
from studyc.models.adapters import adapter_of
from studyc.models.agreement import (
    check_causal,
    decodes_alone,
    decodes_with_sharing,
    keeps_branches_apart,
    padding_agrees,
    resumes_soundly,
    tree_agrees,
)
from studyc.models.checkpoints import Weights
from studyc.models.devices import Placement, is_out_of_memory, memory_of
from studyc.models.layouts import Layout, Plain, TokenBatch, TokenRow, Tree
from studyc.models.loading import untrained_module
from studyc.models.network import Network
from studyc.models.passes import Pass, check_activations, check_finite
from studyc.models.queries import LayoutName, Query, Tokens
from studyc.models.recorders import LogitReducer
from studyc.models.spans import Spans

T = TypeVar("T")

_BATCH_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 16_384}
_SHARE_FOR_A_CHUNK = 0.1  # of an accelerator's memory
_KEPT_FOR_GRADIENTS = 4  # times the memory of a token
_PADDING_TO_A_BATCH = 12  # so small a share of a batch costs as much as starting another
_WORTH_PACKING = 0.85  # a tree's wider attention eats a smaller saving than this


@dataclass(frozen=True, eq=False)
class Captured:
    """What one batch of queries gave."""

    members: list[int]
    activations: dict[Site, NDArray[np.float32]]
    """By site, (members, positions, width)."""
    predicted: list[Tokens]
    """If `score` was asked for: the top token at each scored position of each member."""
    path: LayoutName


class LanguageModel:
    def __init__(self, module: Any, *, fast: bool = True) -> None:
        self.network = Network(module)
        self.batch_tokens = _BATCH_TOKENS.get(self.network.device.type, 4096)
        memory = memory_of(self.network.device)
        self.room = max(NUMBERS_AT_ONCE, int(_SHARE_FOR_A_CHUNK * memory) // 4)
        """How many numbers a step may hold on the device, such as its sources' activations."""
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

    @cached_property
    def shares_prefixes(self) -> bool:
        """Whether `SharingDecoder` can generate for it."""
        mixes_by_attention = self._fast and self._holds(keeps_branches_apart, "packed")
        return mixes_by_attention and decodes_with_sharing(self.network)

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
        last = -1 if score else max(0, max(sites).layer)
        layout = self.layout(merged, last=last, packed=not has_patterns(sites))

        def run(batch: TokenBatch) -> Captured:
            forward = Pass(self.network, batch, merged)
            with forward.sparing(sites), forward.reading(sites, forward.positions) as read:
                top = forward.top_tokens(read) if score else []
                if not score:
                    forward.run_to(max(sites).layer)
            check_activations(read)
            served = [groups[index] for index in batch.members]
            members = [member for group in served for member in group]
            shape = (len(members), len(queries[0].positions), -1)
            joined = torch.cat([*read.values()], dim=1).cpu() if read else torch.empty(0, 0)
            parts = joined.split([vectors.shape[1] for vectors in read.values()] or 1, dim=1)
            activations = {s: x.numpy().reshape(shape) for s, x in zip(read, parts, strict=False)}
            predicted = [tokens for tokens, group in zip(top, served, strict=False) for _ in group]
            return Captured(members, activations, predicted, layout.path)

        finished = {index for index, group in enumerate(groups) if all(i in done for i in group)}
        for captured in self.in_batches(layout, run, finished):
            for row, index in enumerate(captured.members):
                if self._straddles(queries[index]):
                    self._mend_start(queries[index], captured, row)
            yield captured

    def read_everywhere(
        self, tokens: NDArray[np.int64], sites: Collection[Site]
    ) -> dict[Site, Tensor]:
        """The sites at every position of equally long sequences, left on the device.

        Each is (sequences × positions, width).
        """
        queries = [Query(tuple(row), positions=(range(len(row)),)) for row in tokens.tolist()]
        parts = [activations for _, activations in self.read_tokens(queries, sites)]
        return {site: torch.cat([part.pop(site) for part in parts]) for site in sites}

    def read_tokens(
        self, queries: Sequence[Query], sites: Collection[Site], *, may_pad: bool = True
    ) -> Iterator[tuple[list[int], dict[Site, Tensor]]]:
        """Yields each batch's queries, the longest first, and the sites at all their positions.

        Each site is (tokens, width), query after query, and is left on the device.
        """
        network = self.network

        def run(batch: TokenBatch) -> tuple[list[int], dict[Site, Tensor]]:
            forward = Pass(network, batch, queries)
            with forward.reading(sites, Spans(forward.positions.slots)) as activations:
                forward.run_to(max(sites).layer)
            check_activations(activations)
            return batch.members, activations

        layout = Plain(queries, network.boundary, single=not may_pad, masked=network.is_encoder)
        return self.in_batches(layout, run)

    def predict_everywhere(self, tokens: NDArray[np.int64], read: LogitReducer) -> NDArray[Any]:
        """What `read` makes of the logits, (sequences, positions, ...)."""
        queries = [Query((first,), tuple(rest), look_past=True) for first, *rest in tokens.tolist()]

        def run(batch: TokenBatch) -> NDArray[Any]:
            logits = Pass(self.network, batch, queries).logits()
            check_finite(logits.amax(), "the model's logits overflow")
            return read(logits).cpu().numpy()

        reduced = np.concatenate(list(self.in_batches(Plain(queries), run)))
        return reduced.reshape(*tokens.shape, *reduced.shape[1:])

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
        layers = sorted({site.resume_layer for site in edited})
        resumes = partial(self._holds, resumes_soundly, tuple(n for n in layers if n >= 0))
        # In a tree, a pattern's coordinates would not be the tokens of one prompt in their order.
        if self._fast and packed and not (network.is_encoder or has_patterns(edited)):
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

    def layout_like(self, checked: Layout, queries: Sequence[Query]) -> Layout:
        """For some of the queries of a layout with changes, which has passed its checks."""
        network = self.network
        if isinstance(checked, Tree):
            return Tree(queries, network.longest_row, [query.cut for query in queries])
        is_single = checked.path == "single"
        plain = Plain(queries, network.boundary, single=is_single, masked=network.is_encoder)
        plain.resumes = checked.resumes
        return plain

    def _holds(self, check: Callable[..., bool], subject: Hashable, **options: bool) -> bool:
        """A check of the model alone. A failure may be one of memory, and is not kept."""
        key = check, subject, *options.items()
        if key not in self._passed and check(self.network, subject, **options):
            self._passed.add(key)
        return key in self._passed

    def _straddles(self, query: Query) -> bool:
        return len(query.context) <= self.network.boundary < len(query.tokens)

    def _mend_start(self, query: Query, captured: Captured, row: int) -> None:
        """The prompt and the answer's start take the short encoding, as they do in decoding."""
        count = self.network.boundary - len(query.context)
        early = np.array([span.stop <= self.network.boundary for span in query.spans], dtype=bool)
        positions = tuple(at if fits else 0 for at, fits in zip(query.spans, early, strict=True))
        start = Query(query.context, query.targets[:count], positions, look_past=True)
        for again in (
            self.capture([start], list(captured.activations), score=False) if positions else ()
        ):
            for site, rows in captured.activations.items():
                rows[row, early] = again.activations[site][0, early]
        if captured.predicted:
            top = self.predict_everywhere(np.array([start.tokens]), lambda x: x.max(-1).indices)
            predicted = tuple(top[0, query.scored.start :].tolist())
            captured.predicted[row] = predicted + captured.predicted[row][count + 1 :]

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

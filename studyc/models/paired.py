"""Runs examples and their counterfactuals, which share one pass until their tokens differ."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import TypeVar

import torch
from torch import Tensor

from studyc.core.sites import Site
from studyc.models.language_model import LanguageModel
from studyc.models.layouts import Plain, TokenBatch, TokenRow
from studyc.models.measures import Measurement
from studyc.models.passes import Pass
from studyc.models.queries import Query, Tokens, common_length

T = TypeVar("T")
_SOURCES_TO_A_TOKEN = 160  # the outputs of so many take the memory that a batch allows a token
_PREFIX_TO_A_TOKEN = 8  # of the prefix, only keys and values are kept


@dataclass(frozen=True)
class SourcePrompt:
    """The counterfactual of one example."""

    tokens: Tokens
    origins: Sequence[int]
    """For each token of the example's prompt, the one of these that stands for it."""


@dataclass(frozen=True)
class _Pair:
    """One query, and the same question after the source's prompt."""

    query: Query
    source: Tokens
    origins: Sequence[int]
    cut: int
    """The first token that either of the two runs for itself."""

    @classmethod
    def of(cls, query: Query, source: SourcePrompt) -> "_Pair":
        tokens = source.tokens + query.tokens[len(source.origins) :]
        cut = min(common_length(query.tokens, tokens), query.scored.start, len(source.tokens) - 1)
        origins = [*source.origins, *range(len(source.tokens), len(tokens))]
        return cls(query, tokens, [max(cut, origin) for origin in origins], cut)

    @property
    def room(self) -> Query:
        """The longer of the two decides. A causal model never looks at what pads the other."""
        padding = (0,) * (len(self.source) - len(self.query.tokens))
        return Query(self.query.tokens + padding, positions=(self.cut,))


class PairedBatch:
    """It has every query of its examples, so that their measures can be differentiated."""

    def __init__(
        self,
        model: LanguageModel,
        measurement: Measurement,
        batch: TokenBatch,
        pairs: Sequence[_Pair],
    ) -> None:
        self._measurement = measurement
        self.forward = Pass(model.network, batch, measurement.queries)
        self._scorer = measurement.reader(self.forward, batch.members)
        source_slots: list[int] = []
        source_tokens: list[int] = []
        origins = list(range(batch.inputs["input_ids"].numel()))
        tails = []
        for query, slots in zip(batch.members, batch.slots, strict=True):
            pair = pairs[query]
            first = 0 if batch.prefix is None else pair.cut
            source_slots += slots[first : len(pair.source)]
            source_tokens += pair.source[first:]
            tails.append(slots[pair.cut : len(pair.origins)])
            for slot, origin in zip(tails[-1], pair.origins[pair.cut :], strict=True):
                origins[slot] = slots[origin]
        self.source_forward = self.forward.with_tokens(source_slots, source_tokens)
        new_tensor = self.forward.scored.new_tensor
        self.origins = new_tensor(origins)
        """For each slot of the examples' pass, the slot of the sources' that stands for it."""
        width = max(map(len, tails))
        self.tails = new_tensor([[*tail, *[-1] * (width - len(tail))] for tail in tails])
        """The slots of each query from its first differing token on, and then −1."""
        example_of = [n for n, queries in enumerate(measurement.of_example) for _ in queries]
        self.examples, self.places = torch.tensor(example_of)[batch.members].unique(
            return_inverse=True
        )
        """The batch's examples, and each query's place among them."""

    def measure(self) -> Tensor:
        """Runs the examples, and gives the first measure of each."""
        columns = torch.zeros(self._measurement.n_columns)
        columns = columns.index_put((self._scorer.columns,), self._scorer())
        return self._measurement.measure(columns)[self.examples, 0]


class _ByExample(Plain):
    """Has a row for each example, and lays out the queries of a batch only when it is made."""

    def __init__(
        self, model: LanguageModel, measurement: Measurement, pairs: Sequence[_Pair], weight: int
    ) -> None:
        self._model = model
        self._queries_of = measurement.of_example
        self._queries = [pair.room for pair in pairs]
        self._checked = model.layout(self._queries, [Site(-1, "embeddings")])

        def size(query: Query) -> int:
            cut = query.cut * (self._checked.path == "resumed")
            return weight * (len(query.tokens) - cut) + cut // _PREFIX_TO_A_TOKEN

        rows = [
            TokenRow([example], sum(size(self._queries[query]) for query in queries))
            for example, queries in enumerate(self._queries_of)
        ]
        self.rows = sorted(rows, key=lambda row: (-row.size, self._tokens(row)))

    def may_share(self, first: TokenRow, second: TokenRow) -> bool:
        sides = {len(self._tokens(row)) > self._model.network.boundary for row in (first, second)}
        return first is second or (len(sides) == 1 and self._checked.path != "single")

    def batch(
        self, rows: Sequence[TokenRow], device: torch.device, dtype: torch.dtype
    ) -> TokenBatch:
        asked = [query for row in rows for query in self._queries_of[row.members[0]]]
        layout = self._model.layout_like(self._checked, [self._queries[query] for query in asked])
        batch = layout.batch(layout.rows, device, dtype)
        return replace(batch, members=[asked[member] for member in batch.members])

    def _tokens(self, row: TokenRow) -> Tokens:
        return self._queries[self._queries_of[row.members[0]][0]].tokens


def in_pairs(
    model: LanguageModel,
    measurement: Measurement,
    sources: Sequence[SourcePrompt],
    run: Callable[[PairedBatch], T],
    *,
    n_sources: int,
    gradients: bool = False,
) -> Iterator[T]:
    """`run` may hold the outputs of `n_sources` for each token."""
    pairs = [
        _Pair.of(measurement.queries[query], source)
        for queries, source in zip(measurement.of_example, sources, strict=True)
        for query in queries
    ]
    layout = _ByExample(model, measurement, pairs, ceil(n_sources / _SOURCES_TO_A_TOKEN))

    def run_batch(batch: TokenBatch) -> T:
        return run(PairedBatch(model, measurement, batch, pairs))

    return model.in_batches(layout, run_batch, gradients=gradients)

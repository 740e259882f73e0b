"""Runs one batch through a network: once to read it, or many times with hooks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from studyc.core.sites import Site
from studyc.errors import UserError
from studyc.models.layouts import TokenBatch, token_inputs
from studyc.models.network import Network, hidden_of, with_hidden
from studyc.models.queries import Query, Span, Tokens
from studyc.models.spans import Spans


class Hook(NamedTuple):
    """A change to one pass of one batch."""

    site: Site
    spans: Spans
    function: Callable[[Tensor], Tensor]
    """Takes the spans' activations (spans, width), and returns new ones."""


def with_rows(function: Callable[[Tensor, Tensor], Tensor], rows: Tensor, x: Tensor) -> Tensor:
    return function(x, rows.to(x.device))


@contextmanager
def hooked(network: Network, hooks: Iterable[Hook], shape: torch.Size) -> Iterator[None]:
    """Applies the hooks in a pass over tokens of that `shape`."""
    by_site: dict[Site, list[Hook]] = defaultdict(list)
    for hook in hooks:
        by_site[hook.site].append(hook)

    def apply(site: Site, vectors: Tensor) -> None:
        for _, spans, function in by_site[site]:
            spans.move(vectors, function)

    with ExitStack() as stack:
        # A sublayer's hook must run before that of the stream which it is added to.
        for site in sorted(by_site, key=lambda site: site.part == "residual_mid"):
            stack.enter_context(network.tapping(site, shape, partial(apply, site), changes=True))
        yield


def check_finite(values: Tensor, message: str) -> None:
    if not values.isfinite().all():
        raise UserError(message, "set the model's `dtype` to bfloat16 or float32")


def check_activations(read: Mapping[Site, Tensor]) -> None:
    """It waits for the device once, however many sites there are."""
    sums = torch.stack([vectors.sum() for vectors in read.values()]).cpu() if read else ()
    for site, total in zip(read, sums, strict=True):
        check_finite(total, f"the activations of layer {site.layer} overflow")


class _PrefixCache(DynamicCache):
    """Keys and values that, once frozen, are lent to each pass and never extended."""

    frozen = False

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if not self.frozen:
            return super().update(key_states, value_states, layer_idx, *args, **kwargs)
        held: Any = self.layers[layer_idx]
        return torch.cat([held.keys, key_states], -2), torch.cat([held.values, value_states], -2)


class Pass:
    def __init__(self, network: Network, batch: TokenBatch, queries: Sequence[Query]) -> None:
        self._network = network
        self._batch = batch
        self.members = batch.members
        self._queries = [queries[index] for index in batch.members]
        self._inputs = batch.inputs
        self._outputs: dict[int, Any] = {}
        if batch.prefix is not None:
            cache = _PrefixCache()
            network.run_to(len(network.blocks) - 1, batch.prefix | {network.cache_argument: cache})
            cache.frozen = True
            self._inputs = batch.inputs | {network.cache_argument: cache}

    def slots(self, positions: Iterable[Iterable[int]]) -> Tensor:
        """The indices in the flattened batch of some positions of each member."""
        pairs = zip(self._batch.slots, positions, strict=True)
        flat = [slots[position] for slots, wanted in pairs for position in wanted]
        return torch.tensor(flat, dtype=torch.long, device=self._network.device)

    def spans(self, wanted: Iterable[Iterable[Span]]) -> Spans:
        """Some runs of tokens of each member."""
        pairs = zip(self._batch.slots, wanted, strict=True)
        runs = [[slots[at] for at in span] for slots, spans in pairs for span in spans]
        return Spans.of(runs, self._network.device)

    @contextmanager
    def reading(self, sites: Iterable[Site], spans: Spans) -> Iterator[dict[Site, Tensor]]:
        """Fills a dict with the sites' activations, (spans, width) in float32."""
        read: dict[Site, Tensor] = {}

        def keep(site: Site, vectors: Tensor) -> None:
            read[site] = spans.means(vectors).to(self._network.device)

        with ExitStack() as stack:
            for site in sites:
                stack.enter_context(self.tapping(site, partial(keep, site), changes=False))
            yield read

    @contextmanager
    def remembering(self, layers: Iterable[int]) -> Iterator[None]:
        """Keeps the blocks' whole outputs, for later passes to resume from."""

        def keep(layer: int, output: Any) -> None:
            self._outputs[layer] = with_hidden(output, hidden_of(output).clone())

        with ExitStack() as stack:
            for layer in layers if self._batch.resumes else ():
                if layer >= 0:
                    stack.enter_context(self._network.watching(layer, partial(keep, layer)))
            yield

    def sparing(self, tapped: Collection[Site]) -> AbstractContextManager[None]:
        """Runs the last MLP only at the tokens that are scored or read."""
        return self._network.sparing(self._needed, tapped)

    @contextmanager
    def changing(self, hooks: Sequence[Hook]) -> Iterator[None]:
        """Skips the blocks below the lowest hook, if their output is remembered."""
        with ExitStack() as stack:
            first = min((hook.site.resume_layer for hook in hooks), default=-1)
            if first in self._outputs:
                stack.enter_context(self._network.resuming(first, self._outputs[first]))
            stack.enter_context(hooked(self._network, hooks, self._inputs["input_ids"].shape))
            yield

    def tapping(
        self, site: Site, visit: Callable[[Tensor], None], *, changes: bool
    ) -> AbstractContextManager[None]:
        return self._network.tapping(site, self._inputs["input_ids"].shape, visit, changes=changes)

    def attending(
        self, layer: int, change: Callable[[Tensor], Tensor]
    ) -> AbstractContextManager[None]:
        return self._network.attending(layer, self._inputs["input_ids"].shape, change)

    def with_tokens(self, slots: Sequence[int], tokens: Sequence[int]) -> "Pass":
        """After the same prefix, a pass that has these tokens at these slots and else padding."""
        ids = np.zeros(tuple(self._inputs["input_ids"].shape), dtype=np.int64)
        ids.flat[slots] = tokens
        other = copy(self)
        other._outputs = {}
        other._inputs = self._inputs | {"noised": None} | token_inputs(ids, self._network.device)
        return other

    @cached_property
    def positions(self) -> Spans:
        """Those of every member's query, in order."""
        return self.spans(query.spans for query in self._queries)

    @cached_property
    def everywhere(self) -> Spans:
        """Every token that a pass runs, with any padding."""
        return Spans(torch.arange(self._inputs["input_ids"].numel(), device=self._network.device))

    @cached_property
    def scored(self) -> Tensor:
        return self.slots(query.scored for query in self._queries)

    def logits(self, slots: Tensor | None = None, only: Tensor | None = None) -> Tensor:
        """By default at every scored position of every member, in order, and of every token."""
        return self._network.logits(self._inputs, self.scored if slots is None else slots, only)

    def run_to(self, layer: int) -> None:
        self._network.run_to(layer, self._inputs)

    def top_tokens(self, read: Mapping[Site, Tensor]) -> list[Tokens]:
        """The likeliest token at each scored position of each member.

        `read` is what the same pass reads, where an overflow can be traced to its layer.
        """
        slots, places = self.scored.unique(return_inverse=True)
        largest, tokens = self.logits(slots).max(-1)  # argmax is slower
        if not largest.isfinite().all():
            check_activations(read)
        check_finite(largest, "the model's logits overflow")
        top = iter(tokens.cpu()[places.cpu()].tolist())
        return [tuple(islice(top, len(query.scored))) for query in self._queries]

    @cached_property
    def _needed(self) -> Tensor:
        needed: Tensor = torch.cat([self.scored, self.positions.slots]).unique()
        return needed

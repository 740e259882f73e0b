"""Passes that can be differentiated in their hooks, again and again from the same cached start."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from studyc.core.sites import Site
from studyc.models.hooks import HookFunction, Trial
from studyc.models.language_model import LanguageModel
from studyc.models.layouts import Layout, TokenBatch, Tree
from studyc.models.measures import Measurement, Scorer
from studyc.models.passes import Hook, Pass
from studyc.models.queries import Query, Span
from studyc.models.spans import Spans

_PASSES_TO_A_BATCH = 16  # a pass of so small a share of a batch still waits for the weights


def queries_at(measurement: Measurement, spans: Sequence[Span]) -> list[Query]:
    """Each with its example's span to change."""
    pairs = zip(measurement.of_example, spans, strict=True)
    return [
        replace(measurement.queries[query], positions=(span,))
        for queries, span in pairs
        for query in queries
    ]


class CachedPass:
    """A few examples, run once. Later passes start at the changed site and its first token.

    The examples are copied, so that one pass serves several trials.

    Parameters
    ----------
    spans
        The tokens to change in each example. A hook's rows are the examples' numbers.
    sites
        Those that any trial will change.
    n_trials
        The most that `measure` will be given at once.
    checked
        The layout of all the examples that these are drawn from, which has passed its checks.
    """

    def __init__(
        self,
        model: LanguageModel,
        measurement: Measurement,
        spans: Sequence[Span],
        sites: Collection[Site],
        n_trials: int,
        checked: Layout,
    ) -> None:
        self._measurement = measurement
        self._network = model.network
        self._shares_head = model.decodes_alone
        queries = queries_at(measurement, spans)
        is_resumed = isinstance(checked, Tree)
        repeated = sum(len(query.tokens) - query.cut * is_resumed for query in queries)
        room = model.batch_tokens // _PASSES_TO_A_BATCH // repeated
        self._copies = copies = max(1, min(n_trials, room))
        copied = [query for query in queries for _ in range(copies)]
        example_of = [example for example, each in enumerate(measurement.of_example) for _ in each]
        layers = {site.resume_layer for site in sites}

        @torch.no_grad()
        def prepare(batch: TokenBatch) -> _Batch:
            forward = Pass(model.network, batch, copied)
            with forward.remembering(layers):
                forward.run_to(max(layers))
            asked = [index // copies for index in batch.members]
            rows = forward.scored.new_tensor([example_of[query] for query in asked])
            copy_of = torch.tensor(batch.members) % copies
            return _Batch(forward, measurement.reader(forward, asked), rows, copy_of, copied)

        layout = model.layout_like(checked, copied)
        self._batches = list(model.in_batches(layout, prepare, gradients=True))
        n_tokens = sum(row.size for row in layout.rows)
        n_vectors = 2 * len(model.network.blocks) + len(layers)
        self.n_numbers = n_tokens * model.network.width * n_vectors
        """About how many it holds."""

    def measure(self, trials: Sequence[Trial]) -> Tensor:
        """The measures under each trial, (trials, examples, measures)."""
        order = sorted(range(len(trials)), key=lambda index: trials[index].resume_layer)
        rounds = [order[i : i + self._copies] for i in range(0, len(order), self._copies)]
        columns = torch.zeros(len(trials), self._measurement.n_columns)
        for batch in self._batches:
            hooks = [batch.hooks([trials[index] for index in indices]) for indices in rounds]
            copy_of = batch.copy_of[batch.scorer.places]
            for indices, logits in zip(rounds, self._logits(batch.forward, hooks), strict=True):
                used = copy_of < len(indices)
                places = torch.tensor(indices)[copy_of[used]], batch.scorer.columns[used]
                columns = columns.index_put(places, batch.scorer(logits)[used])
        return self._measurement.measure(columns)

    def _logits(self, forward: Pass, rounds: Sequence[list[Hook]]) -> list[Tensor]:
        """On few tokens the output layer waits for memory, so all passes share one product."""
        last = self._network.last_site
        outputs = []
        for hooks in rounds:
            with forward.changing(hooks), forward.reading([last], Spans(forward.scored)) as read:
                if self._shares_head:
                    forward.run_to(last.layer)
                    outputs.append(read[last])
                else:
                    outputs.append(forward.logits())
        if not self._shares_head:
            return outputs
        return list(self._network.decode(torch.cat(outputs)).chunk(len(outputs)))


class _Batch:
    def __init__(
        self, forward: Pass, scorer: Scorer, rows: Tensor, copy_of: Tensor, queries: list[Query]
    ) -> None:
        self.forward, self.scorer, self.copy_of = forward, scorer, copy_of
        self._places: dict[int, tuple[Spans, Tensor]] = {}
        for copy in copy_of.unique().tolist():
            is_wanted = copy_of == copy
            pairs = zip(forward.members, is_wanted.tolist(), strict=True)
            spans = forward.spans(queries[index].spans * wanted for index, wanted in pairs)
            self._places[copy] = spans, rows[is_wanted.nonzero()[:, 0].to(rows.device)]

    def hooks(self, trials: Sequence[Trial]) -> list[Hook]:
        """Each trial's, on its own copy of the examples."""

        def apply(function: HookFunction, rows: Tensor, x: Tensor) -> Tensor:
            return function(x, rows.to(x.device))

        return [
            Hook(site, spans, partial(apply, function, rows))
            for copy, (spans, rows) in self._places.items()
            for trial in trials[copy : copy + 1]
            for site, function in trial.hooks.items()
        ]

"""Passes that can be differentiated in a change, again and again from the same remembered start."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from studyc.core.sites import Site
from studyc.models.language_model import LanguageModel
from studyc.models.layouts import Layout, Plain, TokenBatch, Tree
from studyc.models.measures import Questions, Scorer
from studyc.models.passes import Change, Pass
from studyc.models.queries import Query
from studyc.models.spans import Spans

SiteChange = tuple[Site, Callable[..., Tensor]]
"""It takes activations, and as `examples` the number of each one's example."""


def queries_at(questions: Questions, spans: Sequence[range]) -> list[Query]:
    """Each with its example's span to change."""
    pairs = zip(questions.of_example, spans, strict=True)
    return [replace(questions.queries[q], positions=(span,)) for own, span in pairs for q in own]


class Rehearsal:
    """A few examples, run once. Later passes start at the changed site and its first token."""

    def __init__(
        self,
        model: LanguageModel,
        questions: Questions,
        spans: Sequence[range],
        sites: Collection[Site],
        checked: Layout,
    ) -> None:
        """`checked` is the layout of all the examples that these are drawn from."""
        self._questions, self._network = questions, model.network
        queries = queries_at(questions, spans)
        example_of = [example for example, own in enumerate(questions.of_example) for _ in own]
        settled = {site.settled for site in sites}

        @torch.no_grad()
        def prepare(batch: TokenBatch) -> tuple[Pass, Scorer, Tensor]:
            forward = Pass(model.network, batch, queries)
            with forward.remembering(settled):
                forward.run_to(max(settled))
            examples = forward.scored.new_tensor([example_of[query] for query in batch.members])
            return forward, Scorer(questions, forward, batch.members), examples

        layout, self._shares_head = self._layout(queries, checked), model.decodes_alone
        self._passes = list(model.in_batches(layout, prepare, gradients=True))
        tokens, layers = sum(row.size for row in layout.rows), len(model.network.blocks)
        self.n_numbers = tokens * model.network.width * (2 * layers + len(settled))
        """About how many it holds."""

    def measure(self, changes: Sequence[SiteChange]) -> list[Tensor]:
        """For each change, (examples, measures)."""
        columns = [torch.zeros(self._questions.n_columns)] * len(changes)
        for forward, scorer, examples in self._passes:
            made = [(site, forward.positions, partial(f, examples=examples)) for site, f in changes]
            for index, logits in enumerate(self._logits(forward, made)):
                columns[index] = columns[index].index_put((scorer.columns,), scorer(logits).cpu())
        return list(map(self._questions.measure, columns))

    def _logits(self, forward: Pass, changes: Sequence[Change]) -> list[Tensor]:
        """On few tokens the output layer waits for memory, so all changes share one product."""
        last, found = Site(len(self._network.blocks) - 1), []
        for change in changes:
            with forward.changing([change]), forward.reading([last], Spans(forward.scored)) as read:
                if self._shares_head:
                    forward.run_to(last.layer)
                else:
                    found.append(forward.logits())
            found += [read[last]] * self._shares_head
        return (
            list(self._network.decode(torch.cat(found)).chunk(len(found)))
            if self._shares_head
            else found
        )

    def _layout(self, queries: Sequence[Query], checked: Layout) -> Layout:
        network = self._network
        if isinstance(checked, Tree):
            return Tree(queries, network.longest_row, [query.cut for query in queries])
        plain = Plain(
            queries, network.boundary, single=checked.path == "single", masked=network.is_encoder
        )
        plain.resumes = checked.resumes
        return plain

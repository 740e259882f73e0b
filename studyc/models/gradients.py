"""Attribution patching: the first-order estimate of every change, from one backward pass."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from studyc.core.sites import Site
from studyc.models.language_model import LanguageModel
from studyc.models.layouts import LayoutName, TokenBatch
from studyc.models.measures import Questions, Scorer
from studyc.models.passes import Pass
from studyc.models.spans import Spans
from studyc.models.sweeps import Lane, Replacement, Trial, observe


def estimate(
    model: LanguageModel,
    questions: Questions,
    lanes: Sequence[Lane],
    trials: Sequence[Trial],
    replacements: Sequence[Replacement],
) -> tuple[Tensor, Tensor, LayoutName]:
    """The unchanged columns, and the effects (trials, positions, examples, measures)."""
    queries, sites = questions.queries, {site for trial in trials for site in trial}
    # A measure of several continuations is differentiated in each, with the others held fixed.
    is_split = len(queries) > len(questions.of_example)
    columns = observe(model, questions).columns if is_split else torch.zeros(questions.n_columns)
    example_of = [example for example, own in enumerate(questions.of_example) for _ in own]
    lanes_of: dict[int, list[Lane]] = defaultdict(list)
    for lane in lanes:
        lanes_of[lane.query].append(lane)
    shape = 1 + max(lane.position for lane in lanes), len(questions.of_example)
    effects = torch.zeros(len(trials), *shape, len(questions.measures))

    def run(batch: TokenBatch) -> None:
        forward, usual, nudges = Pass(model.network, batch, queries), {}, {}

        def nudge(site: Site, vectors: Tensor) -> None:
            usual[site] = vectors.detach().clone()
            nudges[site] = torch.zeros_like(usual[site], requires_grad=True)
            vectors += nudges[site]

        scorer = Scorer(questions, forward, batch.members)
        with ExitStack() as stack:
            for site in sites:
                stack.enter_context(forward.tapping(site, partial(nudge, site), changes=True))
            found = scorer().cpu()
        totals = questions.measure(columns.index_put((scorer.columns,), found)).sum(0)
        slopes = [torch.autograd.grad(t, list(nudges.values()), retain_graph=True) for t in totals]
        columns[scorer.columns] = found.detach()

        own = [lane for member in batch.members for lane in lanes_of[member]]
        spans = forward.spans(
            [s for lane in lanes_of[m] for s in lane.spans] for m in batch.members
        )
        rows = spans.slots.new_tensor([row for lane in own for row in lane.sources])
        places = [(lane.position, example_of[lane.query]) for lane in own for _ in lane.spans]
        slopes_at = {site: [each[index] for each in slopes] for index, site in enumerate(nudges)}
        for sums, trial, replacement in zip(effects, trials, replacements, strict=True):
            for site in trial:
                before = spans.means(usual[site])
                shift = replacement(site, before, rows) - before
                gains = torch.stack([_gain(spans, each, shift) for each in slopes_at[site]], dim=1)
                sums.index_put_(tuple(torch.tensor(places).T), gains.cpu(), accumulate=True)

    layout = model.layout(queries, packed=False)
    list(model.in_batches(layout, run, gradients=True))
    return columns, effects, layout.path


def _gain(spans: Spans, slope: Tensor, shift: Tensor) -> Tensor:
    """Every token of a span moves by its shift."""
    gain = (spans.means(slope) * shift).sum(1)
    return gain if spans.lengths is None else gain * spans.lengths.to(gain.device)

"""Scores every edge or node on the pairs of the search."""

from dataclasses import asdict

import numpy as np

from studyc.core.graph import Graph
from studyc.core.resuming import Totals, remaining_chunks
from studyc.core.steps import Artifact, Context, Cost, ModelStep
from studyc.core.work import DataSizes, Work
from studyc.models.checkpoints import Checkpoint

from ..methods.pools import MOST_POOLS, Pools
from .pairs import MeasuredPairs

HELD_IN_A_BATCH = 800_000_000
"""In bytes: the output of every source, at each token."""
_PASSES_OF_A_STEP = 2.2
_PASSES_TO_MULTIPLY = 0.8


def graph_of(checkpoint: Checkpoint) -> Graph:
    """For limits and estimates. A loaded model also says whether its blocks are parallel."""
    heads = (
        checkpoint.extents[part].heads if checkpoint.extents else 1 for part in ("query", "key")
    )
    return Graph(checkpoint.n_layers, next(heads), next(heads))


class ScoreEdges(ModelStep):
    """Its artifact has each candidate's mean in `scores`, and `observations` (pools, candidates).

    The candidates are the edges, or else the heads and MLPs.
    """

    kind = "edge_scores"

    measured: MeasuredPairs
    steps: int | None
    """Those of EAP-IG. None for EAP."""
    of_nodes: bool

    def compute(self, context: Context) -> Artifact:
        from studyc.models.circuits import checked_wiring
        from studyc.models.edges import score_edges

        pairs = context.read(self.measured.pairs)
        if pairs.reason:
            return Artifact(reason=pairs.reason)
        model = context.model(self.weights)
        wiring = checked_wiring(model)
        graph = wiring.graph
        examples = pairs.arrays["searched"]
        pools = Pools.of(pairs.arrays["searched_units"])
        count = graph.n_sources - 1 if self.of_nodes else graph.n_edges
        sums = Totals(total=np.zeros(count), pooled=np.zeros((len(pools.membership), count), "f"))
        for chunk in remaining_chunks({self: sums}, range(len(examples)), context):
            asked = self.measured.asked(examples[chunk].tolist(), context)
            for numbers, of_edges in score_edges(model, wiring, *asked, self.steps):
                scores = of_edges.numpy()
                if self.of_nodes:  # to first order, a node's effect is the sum of its edges'
                    scores = np.stack([np.bincount(graph.ends[1], row)[1:] for row in scores])
                sums["total"] += scores.sum(axis=0, dtype=float)
                sums["pooled"] += pools.membership[:, np.take(chunk, numbers)] @ scores
                context.advance(len(numbers) / len(examples))
        means = sums["total"] / len(examples)
        arrays = {"scores": means, "observations": pools.as_observations(sums["pooled"], means)}
        return Artifact(arrays, {"_graph": [asdict(graph)]})

    def work(self, sizes: DataSizes) -> Work:
        shared, tail = self.measured.tokens_run(sizes)
        passes = 1 + bool(self.steps) + _PASSES_OF_A_STEP * (self.steps or 1) + _PASSES_TO_MULTIPLY
        count = self.measured.pairs.expected("searched")
        return Work(
            count * (shared + passes * tail) * sizes.n_layers, 2 * count * (self.steps or 1)
        )

    def cost(self, examples: int, width: int) -> Cost:
        size = 4 * min(examples, MOST_POOLS) * graph_of(self.weights.checkpoint).n_edges
        return Cost(disk_at_most=size, memory={"sums": 4 * size, "batch": HELD_IN_A_BATCH})

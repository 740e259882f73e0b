"""Which circuits are run: the search's best, their complements, and random ones."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from studyc.core.arrays import Floats, Ints, random_stream
from studyc.core.graph import Circuit, Graph
from studyc.core.steps import Artifact

Size: TypeAlias = int | float
"""A count of edges or nodes, or a share of all."""


@dataclass(frozen=True, eq=False)
class Ranking:
    graph: Graph
    scores: Floats

    @classmethod
    def of(cls, search: Artifact) -> "Ranking":
        return cls(Graph(**search.row("_graph")), search.arrays["scores"])

    @property
    def by_size(self) -> Ints:
        return np.argsort(-np.abs(self.scores), kind="stable")

    def count(self, size: Size) -> int:
        """Shares are rounded down, as in MIB."""
        count = size if isinstance(size, int) else max(1, int(size * len(self.scores)))
        return min(count, len(self.scores))

    def helpful_first(self, sign: float) -> Ints:
        """`sign` is that of the model's measure, less the counterfactual's."""
        return np.argsort(sign * self.scores, kind="stable")

    def random(self, draw: int, seed: int) -> Ints:
        return random_stream(seed, "random circuit", draw).permutation(len(self.scores))

    def circuit(self, chosen: Ints) -> Circuit:
        """Of these candidates, without what then has no way in or no way out."""
        return self.graph.pruned(self._edges(self._mask(chosen)))

    def without(self, chosen: Ints) -> Circuit:
        return self._edges(~self._mask(chosen))

    def complement(self, chosen: Ints) -> Circuit:
        return self.without(chosen) if self.is_of_nodes else ~self.circuit(chosen)

    @property
    def is_of_nodes(self) -> bool:
        return len(self.scores) != self.graph.n_edges

    def _mask(self, chosen: Ints) -> Circuit:
        mask = np.zeros(len(self.scores), dtype=bool)
        mask[chosen] = True
        return mask

    def _edges(self, mask: Circuit) -> Circuit:
        return self.graph.among(np.r_[True, mask]) if self.is_of_nodes else mask

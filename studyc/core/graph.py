"""A transformer as a graph, whose edges lead through the residual stream.

The sources are the embeddings, each head and each MLP. The targets are the inputs of each query,
key, value and MLP, and of the logits. Their names are those of MIB (Mueller et al. 2025).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Ints

Circuit: TypeAlias = NDArray[np.bool_]
"""For each edge, whether it is in. Edges are in the order of their targets, and then of sources."""


@dataclass(frozen=True)
class Graph:
    n_layers: int
    n_heads: int
    n_groups: int
    """Of heads that share their keys and values, which are then one target."""
    is_parallel: bool = False
    """Whether an MLP reads the same stream as its block's heads, which then do not feed it."""

    @property
    def n_sources(self) -> int:
        return 1 + self.n_layers * (self.n_heads + 1)

    @property
    def n_edges(self) -> int:
        return int(self.n_feeding.sum())

    def heads_of(self, layer: int) -> range:
        """Among the sources. The block's MLP is the next one."""
        first = 1 + layer * (self.n_heads + 1)
        return range(first, first + self.n_heads)

    def projections_of(self, layer: int) -> range:
        """Among the targets: the queries, keys and values. The block's MLP is the next one."""
        count = self.n_heads + 2 * self.n_groups
        return range(layer * (count + 1), layer * (count + 1) + count)

    @cached_property
    def n_feeding(self) -> Ints:
        """For each target. The sources that feed it are the first so many."""
        counts = []
        for layer in range(self.n_layers):
            heads = self.heads_of(layer)
            counts += [heads.start] * len(self.projections_of(layer))
            counts.append(heads.start if self.is_parallel else heads.stop)
        return np.array([*counts, self.n_sources])

    @cached_property
    def source_names(self) -> list[str]:
        names = ["input"]
        for layer in range(self.n_layers):
            names += [*(f"a{layer}.h{head}" for head in range(self.n_heads)), f"m{layer}"]
        return names

    @cached_property
    def target_names(self) -> list[str]:
        group = "h" if self.n_groups == self.n_heads else "g"
        names = []
        for layer in range(self.n_layers):
            names += [f"a{layer}.h{head}<q>" for head in range(self.n_heads)]
            names += [f"a{layer}.{group}{n}<{part}>" for part in "kv" for n in range(self.n_groups)]
            names.append(f"m{layer}")
        return [*names, "logits"]

    @cached_property
    def ends(self) -> tuple[Ints, Ints]:
        """Each edge's target and source."""
        targets, sources = np.nonzero(np.arange(self.n_sources) < self.n_feeding[:, None])
        return targets, sources

    def matrix(self, of_edges: NDArray[Any]) -> NDArray[Any]:
        """(targets, sources), with zero where there is no edge."""
        matrix = np.zeros((len(self.n_feeding), self.n_sources), dtype=of_edges.dtype)
        matrix[self.ends] = of_edges
        return matrix

    def pruned(self, circuit: Circuit) -> Circuit:
        """Without the edges that lie on no path from the input to the logits."""
        edges = self.matrix(circuit)
        is_fed = np.arange(self.n_sources) == 0
        for layer in range(self.n_layers):
            heads, projections = self.heads_of(layer), self.projections_of(layer)
            is_fed[heads] = (edges[projections] @ is_fed)[self._projections_by_head].any(axis=0)
            is_fed[heads.stop] = edges[projections.stop] @ is_fed
        edges &= is_fed
        is_used = edges[-1].copy()
        for layer in reversed(range(self.n_layers)):
            heads, projections = self.heads_of(layer), self.projections_of(layer)
            edges[projections.stop] &= is_used[heads.stop]
            is_used |= edges[projections.stop]
            is_read = np.isin(range(len(projections)), self._projections_by_head[:, is_used[heads]])
            edges[projections] &= is_read[:, None]
            is_used |= edges[projections].any(axis=0)
        return np.asarray(edges[self.ends])

    def among(self, nodes: NDArray[np.bool_]) -> Circuit:
        """The circuit in which these sources, and the input, reach every later target."""
        return np.asarray((nodes | (np.arange(self.n_sources) == 0))[self.ends[1]])

    def count_nodes(self, circuit: Circuit) -> int:
        """The heads and MLPs whose output it carries."""
        return int(np.count_nonzero(np.unique(self.ends[1][circuit])))

    @cached_property
    def _projections_by_head(self) -> Ints:
        """(3, heads): each head's query, key and value among the projections of its layer."""
        heads = np.arange(self.n_heads)
        groups = heads // (self.n_heads // self.n_groups)
        return np.stack([heads, self.n_heads + groups, self.n_heads + self.n_groups + groups])

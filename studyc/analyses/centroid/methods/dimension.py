"""Tier C: whether two estimates of the coordinates' intrinsic dimension agree."""

from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import Floats, random_stream


@dataclass(frozen=True)
class DimensionRule:
    dimension_agreement: float
    dimension_neighbours: int
    dimension_examples: int


@dataclass(frozen=True)
class Dimension:
    two_nn: float | None
    levina_bickel: float | None
    agree: bool


def estimate_dimension(z: Floats, rule: DimensionRule, *, seed: int) -> Dimension:
    from sklearn.neighbors import NearestNeighbors

    sample = random_stream(seed, "dimension").permutation(len(z))[: rule.dimension_examples]
    points = np.unique(z[sample], axis=0)
    if len(points) <= rule.dimension_neighbours:
        return Dimension(None, None, agree=False)
    distances, _ = NearestNeighbors(n_neighbors=rule.dimension_neighbours).fit(points).kneighbors()
    logs = np.log(distances[distances[:, 0] > 0])
    # Both are maximum-likelihood estimates, from the first two neighbours and from all of them.
    spans = (logs[:, 1] - logs[:, 0]).sum(), (logs[:, -1:] - logs[:, :-1]).mean(axis=1).sum()
    if min(spans) <= 0:
        return Dimension(None, None, agree=False)
    two_nn, levina_bickel = (float(len(logs) / total) for total in spans)
    agree = abs(two_nn - levina_bickel) <= rule.dimension_agreement * max(two_nn, levina_bickel)
    return Dimension(two_nn, levina_bickel, agree)

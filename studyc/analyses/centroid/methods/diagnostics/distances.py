"""Whether projecting onto the probe subspace keeps the order of distances between examples."""

from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import Floats, Ints, correlation, random_stream


@dataclass(frozen=True)
class DistanceRule:
    distance_examples: int
    distance_tolerance: float


@dataclass(frozen=True)
class Distances:
    n_pairs: int
    spearman: float
    identity_error: float
    identity_holds: bool


def check_distances(
    x: Floats, rows: Ints, basis: Floats, rule: DistanceRule, *, seed: int
) -> Distances:
    from scipy.stats import rankdata

    sample = x[random_stream(seed, "distances").permutation(rows)[: rule.distance_examples]]
    sample -= sample.mean(axis=0)
    z = sample @ basis
    whole, inside, outside = map(_squared_distances, (sample, z, sample - z @ basis.T))
    # A distance from inner products is exact only to the rounding of the largest.
    error = float((np.abs(whole - inside - outside) / np.maximum(whole, 1e-6 * whole.max())).max())
    spearman = float(correlation(rankdata(whole), rankdata(inside)))
    return Distances(len(whole), spearman, error, error <= rule.distance_tolerance)


def _squared_distances(points: Floats) -> Floats:
    inner = points @ points.T
    first, second = np.triu_indices(len(points), k=1)
    return np.asarray(inner[first, first] + inner[second, second] - 2 * inner[first, second])

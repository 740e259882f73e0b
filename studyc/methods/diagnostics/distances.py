"""Whether projecting onto the probe subspace keeps the order of distances between examples."""

from dataclasses import dataclass

import numpy as np

from studyc.methods.arrays import Floats, Ints, correlation, draws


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
    from scipy.spatial.distance import pdist
    from scipy.stats import rankdata

    sample = x[draws(seed, "distances").permutation(rows)[: rule.distance_examples]]
    z = sample @ basis
    whole, inside, outside = (pdist(p, "sqeuclidean") for p in (sample, z, sample - z @ basis.T))
    error = float((np.abs(whole - inside - outside) / np.maximum(whole, 1e-12 * whole.max())).max())
    spearman = float(correlation(rankdata(whole), rankdata(inside)))
    return Distances(len(whole), spearman, error, error <= rule.distance_tolerance)

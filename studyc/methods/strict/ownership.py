"""How much of a concept's code lies outside the subspaces of its related concepts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from studyc.methods.arrays import LEFT_OUT, Floats, Ints
from studyc.methods.evidence import Groups


@dataclass(frozen=True)
class StrictOwnershipRule:
    strict_owned_share: float
    strict_inherited_share: float
    strict_leak_margin: float
    span_tolerance: float

    def verdict(self, share: float) -> str:
        if share >= self.strict_owned_share:
            return "owned"
        return "inherited" if share < self.strict_inherited_share else "shared"


@dataclass(frozen=True)
class Survival:
    surviving_share: float
    noise_share: float
    own_share: float
    random_share: float
    removed_rank: int


def beyond_leaks(z: Floats, codes: Ints, rank: int, rule: StrictOwnershipRule) -> NDArray[np.bool_]:
    """Which of a related concept's coordinates z vary with it more than a leak would.

    By chance, its centroids hold a trace of any strong code, here one of that `rank`. The rank test
    can take the trace for a direction, and removing a direction removes all that lies along it. The
    bound is that on the largest singular value of a Gaussian matrix.
    """
    groups = Groups.of(z, codes, int(codes.max()) + 1)
    within = np.square(z - groups.centroids[codes]).sum(axis=0) / (len(z) - len(groups.counts))
    bound = np.sqrt(len(groups.counts) - 1) + np.sqrt(rank) + rule.strict_leak_margin
    return np.asarray(_between(groups) > bound**2 * within)


def unpredicted_share(z: Floats, codes: Ints, other: Ints) -> float:
    """What is left of the centroids' variance once each row loses its `other` value's mean."""
    count, known = int(codes.max()) + 1, other != LEFT_OUT
    left = z.copy()
    left[known] -= Groups.of(z[known], other[known], int(other.max()) + 1).centroids[other[known]]
    after, before = (Groups.of(each, codes, count) for each in (left, z))
    return float(_between(after).sum() / _between(before).sum())


def _between(groups: Groups) -> Floats:
    return np.asarray(groups.counts @ np.square(groups.centroids))


def measure_survival(basis: Floats, spectrum: Floats, null: Floats, removed: Floats) -> Survival:
    """`spectrum` is the centroids' variance along each column of `basis`, and `null` its noise.

    Noise in the centroids survives any removal, so a weak code would seem to be owned.
    """
    outside = np.square(basis - removed @ (removed.T @ basis)).sum(axis=0)
    surviving, noise = spectrum @ outside / spectrum.sum(), null.sum() / spectrum.sum()
    own = max(0, (surviving - noise) / (1 - noise))
    width, rank = removed.shape
    return Survival(float(surviving), float(noise), float(own), 1 - rank / width, rank)

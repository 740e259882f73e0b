"""Sums of edge scores over pools of units, so that memory does not grow with the examples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Floats32, Ints

MOST_POOLS = 100
_RESAMPLES = 200


@dataclass(frozen=True, eq=False)
class Pools:
    membership: Floats32
    """(pools, pairs): 1 where the pair's base is in the pool, or a source that others share."""

    @classmethod
    def of(cls, units: Ints) -> "Pools":
        """`units` has each pair's base and source.

        A pair in two pools counts in the variance of both, which errs on the side of caution.
        """
        bases, sources = units.T
        distinct = np.unique(units, axis=0)
        is_shared = np.bincount(distinct.ravel())[sources] > 1
        counted = np.stack([bases, np.where(is_shared, sources, bases)])
        numbers = np.unique(counted, return_inverse=True)[1].reshape(counted.shape)
        pools = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % MOST_POOLS
        membership = np.zeros((pools.max() + 1, len(units)), dtype=np.float32)
        membership[pools, np.arange(len(units))] = 1
        return cls(membership)

    def as_observations(self, sums: Floats32, means: Floats) -> Floats32:
        """One value for each pool, whose mean and standard error are those of all the pairs."""
        n_pools, n_pairs = self.membership.shape
        deviations = sums - np.outer(self.membership.sum(axis=1), means.astype(np.float32))
        deviations -= deviations.mean(axis=0)
        return np.asarray(means + deviations * (n_pools / n_pairs), dtype=np.float32)


def selection_shares(observations: NDArray[np.floating], size: int) -> Floats:
    """For each column, the share of bootstrap resamples in which it is among the `size` largest."""
    n_pools, n_columns = observations.shape
    counts = np.zeros(n_columns)
    draws = np.random.default_rng(0).multinomial(n_pools, np.full(n_pools, 1 / n_pools), _RESAMPLES)
    for draw in draws.astype(observations.dtype):
        sizes = np.abs(draw @ observations)
        chosen = np.argpartition(-sizes, size - 1)[:size]
        counts[chosen] += sizes[chosen] > 0
    return counts / _RESAMPLES

"""Means of many quantities over the same examples, with intervals and tests over their units.

Effects are skewed, and Student's t alone is then too bold in the far tails that a search of
hundreds of sites reaches. So each critical value is the larger of Student's and a bootstrap's.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints, group_sums, ratio

_RESAMPLES = 2000
_MOST_UNITS = 1000  # more are pooled at random, which keeps them independent
_COLUMNS_AT_ONCE = 512
_LEAST_ERROR = 0.25  # of the sample's: a resample that misses a column's few effects has none


@dataclass(frozen=True, eq=False)
class Means:
    """One entry for each column. NaN where there are too few examples or units."""

    mean: Floats
    error: Floats
    low: Floats
    high: Floats
    stands: NDArray[np.bool_]
    """Whether it differs from zero, at a rate of false findings that holds for all together."""
    n_examples: Ints
    n_units: Ints

    def columns(self, name: str, column: int) -> dict[str, float]:
        """`name`, `name_low` and `name_high`, as far as there are any."""
        figures = {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}
        return {key: float(x[column]) for key, x in figures.items() if np.isfinite(x[column])}


def means_over_units(
    values: NDArray[np.floating],
    units: Ints,
    rng: np.random.Generator,
    *,
    level: float = 0.95,
    false_rate: float = 0.05,
) -> Means:
    """`values` is (examples, columns), with NaN where an example has none."""
    from scipy.stats import t as student

    units = np.unique(units, return_inverse=True)[1]
    count = int(units.max(initial=0)) + 1
    pooled, n_pools = rng.permutation(count)[units] % _MOST_UNITS, min(count, _MOST_UNITS)
    draws = rng.multinomial(n_pools, np.full(n_pools, 1 / n_pools), _RESAMPLES).astype(float)
    parts, largest = [], np.zeros(_RESAMPLES)
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        block = values[:, start : start + _COLUMNS_AT_ONCE].astype(float)
        there = np.isfinite(block).astype(float)
        sizes = group_sums(there, pooled, n_pools)
        mean = ratio(np.nansum(block, axis=0), there.sum(0))
        sums = group_sums(np.nan_to_num(block - mean), pooled, n_pools)
        error, errors_t = _resampled(sums, sizes, draws)
        largest = np.maximum(largest, errors_t.max(axis=1))
        n_units = np.count_nonzero(group_sums(there, units, count), axis=0)
        parts.append([mean, error, np.quantile(errors_t, level, axis=0), there.sum(0), n_units])
    mean, error, critical, n_examples, n_units = np.concatenate(parts, axis=1)

    freedom, each = np.clip(n_units - 1, 1, _MOST_UNITS - 1), false_rate / values.shape[1]
    error = np.where(n_units > 1, error, np.nan)
    reach = error * np.maximum(critical, student.isf((1 - level) / 2, freedom))
    bar = np.maximum(np.quantile(largest, 1 - false_rate), student.isf(each / 2, freedom))
    # Units that all agree, as accuracies can, have no spread. Only their number speaks for them.
    agree = error <= 1e-9 * np.abs(mean)
    stands = np.where(
        agree, (1 - n_units <= np.log2(each)) & (mean != 0), np.abs(mean) > bar * error
    )
    mean = np.where(n_examples > 0, mean, np.nan)
    counts = n_examples.astype(np.int64), n_units.astype(np.int64)
    return Means(mean, error, mean - reach, mean + reach, stands, *counts)


def _resampled(sums: Floats, sizes: Floats, draws: Floats) -> tuple[Floats, Floats]:
    """The standard error, and |t| in each resample. `sums` are of deviations from the mean."""
    units = np.count_nonzero(sizes, axis=0)
    correction = units / np.maximum(units - 1, 1)
    error = ratio(np.sqrt(correction * (sums**2).sum(0)), sizes.sum(0))
    total = draws @ sizes
    shift = ratio(draws @ sums, total)
    squares = draws @ sums**2 - 2 * shift * (draws @ (sums * sizes)) + shift**2 * (draws @ sizes**2)
    errors = ratio(np.sqrt(correction * squares.clip(min=0)), total)
    return error, ratio(np.abs(shift), np.maximum(errors, _LEAST_ERROR * error))

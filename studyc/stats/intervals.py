"""The two intervals that studyc reports: one for a mean over units, and one for a share.

A unit is a set of examples that are not independent, such as the sentences about one city.
The units of a mean may have two columns, where each example is a pair with a base and a source.
Both intervals resample with fixed draws, so the same values always get the same interval.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints, group_sums, ratio

_RESAMPLES = 2000
_MOST_UNITS = 1000  # more are pooled, which keeps them independent
_COLUMNS_AT_ONCE = 512
_LEAST_ERROR = 0.25  # of the sample's: a resample that misses a column's few effects has none
_UNITS_TO_TRUST_AGREEMENT = 10
_Z = 1.959964


class Estimate(NamedTuple):
    """A value, with its 95% interval where there are enough units for one."""

    value: float
    low: float | None = None
    high: float | None = None

    def times(self, factor: float) -> "Estimate":
        if self.low is None or self.high is None:
            return Estimate(factor * self.value)
        return Estimate(factor * self.value, *sorted((factor * self.low, factor * self.high)))

    def widened(self, factor: float, least: float, most: float) -> "Estimate":
        """With an interval that reaches this many times as far, within what the value can be."""
        ends = (self.value + factor * (end - self.value) for end in self[1:] if end is not None)
        return Estimate(self.value, *(float(np.clip(end, least, most)) for end in ends))


def columns_of(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (), strict=False))


def count_units(units: Ints) -> int:
    return len(np.unique(units if units.ndim == 1 else units[:, 0]))


@dataclass(frozen=True, eq=False)
class Means:
    """One entry for each column. NaN where there are too few examples or units."""

    mean: Floats
    error: Floats
    low: Floats
    high: Floats
    significant: NDArray[np.bool_]
    """Whether it differs from zero, at a family-wise error rate over all columns."""
    n_examples: Ints
    n_units: Ints

    def estimate(self, column: int) -> Estimate:
        ends = [float(self.low[column]), float(self.high[column])]
        return Estimate(float(self.mean[column]), *filter(np.isfinite, ends))

    def columns(self, name: str, column: int) -> dict[str, float]:
        """`name`, `name_low` and `name_high`, as far as there are any."""
        figures = {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}
        return {key: float(x[column]) for key, x in figures.items() if np.isfinite(x[column])}


def mean_of(values: NDArray[np.floating], units: Ints) -> Estimate:
    return means_over_units(values[:, None], units).estimate(0)


def means_over_units(
    values: NDArray[np.floating],
    units: Ints,
    *,
    level: float = 0.95,
    false_rate: float = 0.05,
    resamples: int = _RESAMPLES,
) -> Means:
    """`values` is (examples, columns), with NaN where an example has none.

    Effects are skewed, and Student's t alone is then too bold in the far tails that a search of
    hundreds of sites reaches. So each critical value is the larger of Student's and a bootstrap's.
    """
    from scipy.stats import t as student

    pairs = units if units.ndim == 2 else None
    units = np.unique(units if pairs is None else pairs[:, 0], return_inverse=True)[1]
    count = int(units.max(initial=0)) + 1
    pooled = _pools(count)[units]
    n_pools = min(count, _MOST_UNITS)
    draws = _bootstrap_counts(n_pools, resamples)
    parts = []
    largest = np.zeros(resamples)
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        block = values[:, start : start + _COLUMNS_AT_ONCE].astype(float)
        there = np.isfinite(block).astype(float)
        sizes = group_sums(there, pooled, n_pools)
        mean = ratio(np.nansum(block, axis=0), there.sum(0))
        deviations = np.nan_to_num(block - mean)
        error, errors_t = _resampled(group_sums(deviations, pooled, n_pools), sizes, draws)
        largest = np.maximum(largest, errors_t.max(axis=1))
        n_units = np.count_nonzero(group_sums(there, units, count), axis=0)
        freedom = np.clip(n_units - 1.0, 1, _MOST_UNITS - 1)
        if pairs is not None:
            growth, freedom = _with_shared_sources(deviations, pairs, freedom)
            error *= growth
        critical = np.quantile(errors_t, level, axis=0)
        parts.append([mean, error, critical, freedom, there.sum(0), n_units])
    mean, error, critical, freedom, n_examples, n_units = np.concatenate(parts, axis=1)

    each = false_rate / values.shape[1]
    error = np.where(n_units > 1, error, np.nan)
    reach = error * np.maximum(critical, student.isf((1 - level) / 2, freedom))
    bar = np.maximum(np.quantile(largest, 1 - false_rate), student.isf(each / 2, freedom))
    # Units that all agree, as accuracies can, have no spread. Only their number speaks for them.
    agree = error <= 1e-9 * np.abs(mean)
    significant = np.where(
        agree, (1 - n_units <= np.log2(each)) & (mean != 0), np.abs(mean) > bar * error
    )
    mean = np.where(n_examples > 0, mean, np.nan)
    counts = n_examples.astype(np.int64), n_units.astype(np.int64)
    return Means(mean, error, mean - reach, mean + reach, significant, *counts)


def share_of(hits: Floats, units: Ints, weights: Floats | None = None) -> Estimate:
    """The weighted mean of values between 0 and 1. Raising any value never lowers an end.

    Wilson's interval counts each unit as one trial, which holds however alike a unit's examples
    are. Units that are many, and agree with each other, allow Gaffke's (2005) tighter bounds.
    """
    is_weighted = weights is not None
    weights = np.ones(len(hits)) if weights is None else weights
    units = np.unique(units, return_inverse=True)[1]
    sizes = _sums(weights, units)
    sums = _sums(weights * hits, units)
    value = float(np.clip(sums.sum() / sizes.sum(), 0, 1))
    if len(sizes) < 2:
        return Estimate(value)
    # Kish's effective number would be too large if the heavy units held the errors, as those of a
    # rare class do.
    low, high = wilson(
        value, sizes.sum() / (sizes.max() if is_weighted else sizes @ sizes / sizes.sum())
    )
    if len(sizes) >= _UNITS_TO_TRUST_AGREEMENT:
        sizes, sums = (_sums(each, _pools(len(sizes))) for each in (sizes, sums))
        low = max(low, _gaffke_low(sums, sizes))
        high = min(high, 1 - _gaffke_low(sizes - sums, sizes))
    return Estimate(value, min(low, value), max(high, value))


def wilson(share: float, trials: float) -> tuple[float, float]:
    prior = _Z**2 / trials
    middle = share + prior / 2
    half = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    low = (middle - half) / (1 + prior)
    high = (middle + half) / (1 + prior)
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def _gaffke_low(sums: Floats, sizes: Floats) -> float:
    """A Bayesian bootstrap of the units, beside one more of the largest size that has no hit."""
    order = np.lexsort((sums, sizes.round(12)))  # so that the examples' order changes nothing
    draws = _exponential_draws()
    seen = draws[:, : len(sizes)]
    unseen = draws[:, -1] * sizes.max()
    return float(np.quantile(seen @ sums[order] / (seen @ sizes[order] + unseen), 0.025))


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


def _with_shared_sources(deviations: Floats, pairs: Ints, freedom: Floats) -> tuple[Floats, Floats]:
    """How much the standard error grows, since a unit is also the source of other units' pairs.

    This is the dyadic variance of Aronow, Samii and Assenova (2015), and never less than the bases'
    alone. The sources' part of it rests on as many units as they effectively are (Carter, Schnepel
    and Steigerwald 2017), so the degrees of freedom that come back are Satterthwaite's.
    """

    def squares(values: Floats, groups: Ints) -> Floats:
        distinct, codes = np.unique(groups, axis=0, return_inverse=True)
        return np.asarray((group_sums(values, codes.ravel(), len(distinct)) ** 2).sum(axis=0))

    bases, sources = pairs.T
    across = bases != sources
    either = squares(np.vstack([deviations, deviations[across]]), np.r_[bases, sources[across]])
    counted_twice = squares(deviations[across], np.sort(pairs[across], axis=1))
    added = (ratio(either - counted_twice, squares(deviations, bases)) - 1).clip(min=0)
    uses = np.unique(sources, return_counts=True)[1].astype(float)
    n_sources = max(2.0, (uses**2).sum() ** 2 / (uses**4).sum()) if len(uses) else 2.0
    added *= n_sources / (n_sources - 1)
    pooled = (1 + added) ** 2 / (1 / freedom + added**2 / (n_sources - 1))
    return np.sqrt(1 + added), np.minimum(freedom, pooled)


def _sums(values: Floats, groups: Ints) -> Floats:
    return np.bincount(groups, values).astype(float)


def _pools(count: int) -> Ints:
    return np.random.default_rng(0).permutation(count) % _MOST_UNITS


@lru_cache(maxsize=2)
def _bootstrap_counts(n_pools: int, resamples: int) -> Floats:
    shares = np.full(n_pools, 1 / n_pools)
    return np.random.default_rng(0).multinomial(n_pools, shares, resamples).astype(float)


@cache
def _exponential_draws() -> Floats:
    return np.random.default_rng(0).standard_exponential((_RESAMPLES, _MOST_UNITS + 1))

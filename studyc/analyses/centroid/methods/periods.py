"""Step 2a: proposes periods from the periodogram of the centroids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import Floats


@dataclass(frozen=True)
class PeriodRule:
    period_min_values: int
    period_bin_tolerance: int
    period_power_margin: float
    period_multiples: tuple[float, ...]
    period_min: float
    period_max: float


def periodogram(centroids: Floats) -> Floats:
    """The variance of each coordinate at each frequency: (..., K, r) to (..., K // 2, r).

    Row k - 1 is frequency k, whose period is K / k.
    """
    n_values = centroids.shape[-2]
    power = 2 * np.abs(np.fft.rfft(centroids, axis=-2)[..., 1:, :] / n_values) ** 2
    if n_values % 2 == 0:
        power[..., -1, :] /= 2  # a period of 2 has no negative frequency to fold in
    return np.asarray(power)


def accepted_frequency(centroids: Floats, rule: PeriodRule) -> int | None:
    n_values, rank = centroids.shape
    if n_values < rule.period_min_values or rank < 2:
        return None
    power = periodogram(centroids)
    strongest, second = power.argmax(axis=0)[np.argsort(-power.max(axis=0), kind="stable")[:2]]
    if abs(strongest - second) <= rule.period_bin_tolerance:
        return int(strongest) + 1
    summed = power.sum(axis=1)
    runner_up, best = np.sort(summed)[-2:]
    return int(summed.argmax()) + 1 if best >= rule.period_power_margin * runner_up else None


def candidate_periods(
    accepted: float | None, known: Sequence[float], n_values: int, rule: PeriodRule
) -> Floats:
    """The periods that Step 2c compares, rising."""
    proposed = [] if accepted is None else [accepted * m for m in rule.period_multiples]
    longest = max(rule.period_max, 2 * n_values)
    # Rounding makes 3 * (10 / 3) the same period as 10.
    kept = [p for p in np.round(proposed, 12) if rule.period_min <= p <= longest]
    return np.unique(np.array([*kept, *np.round(known, 12)], dtype=float))

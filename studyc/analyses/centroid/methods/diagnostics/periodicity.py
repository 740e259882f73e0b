"""Step 2a's own reports of a circle or a helix, from the periodogram alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from studyc.core.arrays import Floats, p_value, random_stream

from ..periods import PeriodRule, accepted_frequency, periodogram


@dataclass(frozen=True)
class PeriodicityRule(PeriodRule):
    circle_permutations: int
    circle_level: float
    circle_power_share: float
    circle_roundness: float


@dataclass(frozen=True)
class Periodicity:
    accepted_period: float
    power_share: float
    roundness: float
    p_value: float
    trend_p_value: float | None
    form: Literal["circle", "helix"]
    meets_conditions: bool
    """Before the false discovery rate over cells."""


def check_periodicity(centroids: Floats, rule: PeriodicityRule, *, seed: int) -> Periodicity | None:
    """None where Step 2a accepts no period."""
    if (frequency := accepted_frequency(centroids, rule)) is None:
        return None
    centred = (centroids - centroids.mean(axis=0)) / np.sqrt(centroids.var(axis=0).sum())
    power = periodogram(centred)  # sums to 1
    by_power = np.argsort(-power[frequency - 1], kind="stable")
    plane, others = by_power[:2], by_power[2:]
    share = float(power[frequency - 1, plane].sum())
    strengths = np.linalg.svd(centred[:, plane], compute_uv=False) ** 2
    roundness = float(strengths[1] / strengths[0])

    steps = np.arange(len(centroids))
    orders = random_stream(seed, "circle").permuted(
        np.tile(steps, (rule.circle_permutations, 1)), axis=1
    )
    # The null takes the highest peak at any frequency, since the period was searched for.
    peaks = periodogram(centred[:, plane][orders]).max(axis=1)
    p = max(p_value(power[frequency - 1, c], peaks[:, i]) for i, c in enumerate(plane))

    trend_p = None
    if len(others):
        slopes = np.abs(np.vstack([steps, orders]) @ centred[:, others]).max(axis=1)
        trend_p = p_value(slopes[0], slopes[1:])
    return Periodicity(
        accepted_period=len(centroids) / frequency,
        power_share=share,
        roundness=roundness,
        p_value=p,
        trend_p_value=trend_p,
        form="helix" if trend_p is not None and trend_p <= rule.circle_level else "circle",
        meets_conditions=share >= rule.circle_power_share
        and roundness >= rule.circle_roundness
        and p <= rule.circle_level,
    )

"""The candidate shapes: their features, their periods, and how their evidence is averaged."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np

from studyc.core.arrays import Floats, correlation, log_mean_exp, ratio

Shape = Literal["baseline", "line", "circle", "helix", "torus", "concentric", "ribbon"]

FAMILIES: dict[Shape, str] = {
    "baseline": "trend",
    "line": "trend",
    "circle": "one period",
    "helix": "one period",
    "torus": "two features",
    "concentric": "two features",
    "ribbon": "two features",
}
N_FEATURES: dict[Shape, int] = dict.fromkeys(FAMILIES, 4) | {
    "line": 2,
    "circle": 3,
    "torus": 5,
    "ribbon": 6,
}
"""With the constant."""
_N_PERIODS: dict[Shape, int] = dict.fromkeys(FAMILIES, 1) | {"baseline": 0, "line": 0, "torus": 2}
_LINEAR_FEATURE: dict[Shape, int] = {"baseline": 1, "line": 1, "helix": 3, "ribbon": 3}
_DRIFTING = ("helix", "concentric", "ribbon")  # feature 3 moves their circle's centre


@dataclass(frozen=True)
class FeatureRule:
    ribbon_cross_variance: float
    concentric_drift: tuple[float, float]
    curvature_floor: float


@dataclass(frozen=True, eq=False)
class Candidates:
    """The shapes on offer for one cell."""

    positions: Floats
    """The K values, rising."""
    periods: Floats
    """(..., C), rising, in steps of the ordered values."""
    rule: FeatureRule

    @property
    def shapes(self) -> list[Shape]:
        return [shape for shape in FAMILIES if _N_PERIODS[shape] <= self.periods.shape[-1]]

    @property
    def steps(self) -> Floats:
        return np.arange(len(self.positions), dtype=float)

    def scaled(self, factors: Floats) -> "Candidates":
        """The same shapes with every period multiplied, under a new leading axis of factors."""
        return replace(self, periods=factors[:, None] * self.periods)

    def periods_of(self, shape: Shape) -> Floats:
        """A shape's choices of period, (..., choices, periods of the shape), longest first."""
        longest_first = reversed(range(self.periods.shape[-1]))
        choices = np.array(list(combinations(longest_first, _N_PERIODS[shape])), dtype=int)
        return self.periods[..., choices]

    def features(self, shape: Shape, periods: Floats, steps: Floats | None = None) -> Floats:
        """φ at `steps` (the values themselves by default), (..., steps, p), the constant first."""
        steps = self.steps if steps is None else steps
        value = np.interp(steps, self.steps, self.positions)
        t = (value - self.positions[0]) / (self.positions[-1] - self.positions[0])
        waves = [wave for k in range(periods.shape[-1]) for wave in _waves(steps, periods[..., k])]
        match shape:
            case "baseline":
                columns = [t, t**2, t**3]
            case "line":
                columns = [t]
            case "circle" | "torus":
                columns = waves
            case "helix":
                columns = [*waves, t]
            case "concentric":
                linear, quadratic = self.rule.concentric_drift
                radius = 1 + linear * (t - 0.5) + quadratic * (t - 0.5) ** 2
                columns = [*(radius * wave for wave in waves), radius]
            case "ribbon":
                cross = np.sqrt(self.rule.ribbon_cross_variance) * t
                columns = [*waves, t, *(cross * wave for wave in waves)]
        constant = np.ones((*periods.shape[:-1], len(steps)))
        return np.stack(np.broadcast_arrays(constant, *columns), axis=-1)

    def average(self, shape: Shape, evidence: Floats) -> Floats:
        """A shape's log evidence from that of its choices of period, (..., choices)."""
        if shape not in ("circle", "helix") or evidence.shape[-1] < 3:
            return log_mean_exp(evidence)
        periods = self.periods_of(shape)[..., 0]
        half_distance = (periods[..., 2:] - periods[..., :-2]) / 2
        curvature = np.zeros_like(evidence)  # the two ends have none, and take the floor
        curvature[..., 1:-1] = np.abs(np.diff(evidence, n=2)) / half_distance**2
        laplace = np.log(2 * np.pi / np.maximum(curvature, self.rule.curvature_floor)) / 2
        return log_mean_exp(evidence + laplace)

    def alignment(
        self, shape: Shape, periods: Floats, weights: Floats, points: Floats, codes: np.ndarray
    ) -> Floats:
        """How well `points` (n, r) follow a fitted shape, from 0 to 1.

        `weights` is (..., p, r), and `codes` (..., n) gives the value of each point.
        """
        scores = []
        if shape in _LINEAR_FEATURE:
            along = weights[..., _LINEAR_FEATURE[shape], :] @ points.T
            scores.append(correlation(self.positions[codes], along))
        centre = weights[..., 0, :, None]
        if shape in _DRIFTING:
            centre = centre + self.features(shape, periods)[:, 3].mean() * weights[..., 3, :, None]
        for k, period in enumerate(periods):
            plane = weights[..., 1 + 2 * k : 3 + 2 * k, :]
            dots = plane @ points.T - plane @ centre
            expected = np.stack(_waves(self.steps, period))[:, codes]
            if not expected[1].any():  # a period of 2 has no sine, so no angle
                scores.append(correlation(expected[0], dots[..., 0, :]))
            else:
                found = np.linalg.pinv(plane @ plane.mT, rtol=1e-12, hermitian=True) @ dots
                found = ratio(found, np.linalg.norm(found, axis=-2, keepdims=True))
                scores.append(_fisher_lee(np.moveaxis(expected, 0, -2), found))
        return np.asarray(np.abs(scores).max(axis=0))


def has_few_turns(n_values: int, period: float, *, closes: bool) -> bool:
    """Under two, unless the shape is one that `closes` and does so."""
    return n_values < 2 * period and not (closes and np.isclose(period, n_values))


def _waves(steps: Floats, period: Floats) -> list[Floats]:
    angle = 2 * np.pi * steps / np.asarray(period)[..., None]
    # sin(πv) must be exactly 0, or a period of 2 would gain a direction made of rounding.
    return [np.where(np.abs(wave) < 1e-9, 0.0, wave) for wave in (np.cos(angle), np.sin(angle))]


def _fisher_lee(a: Floats, b: Floats) -> Floats:
    """The circular correlation of angles given as unit vectors, (..., 2, n).

    Its sums of sin(a_i - a_j) sin(b_i - b_j) over all pairs are 2 × 2 determinants.
    """
    spread = np.linalg.det(a @ a.mT) * np.linalg.det(b @ b.mT)
    spread = np.where(spread > 1e-12 * a.shape[-1] ** 4, spread, 0)  # angles on one line
    return ratio(np.linalg.det(a @ b.mT), np.sqrt(spread))

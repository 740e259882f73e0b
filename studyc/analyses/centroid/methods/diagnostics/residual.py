"""Whether anything but noise lies outside the probe subspace, by the Marčenko-Pastur edge."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studyc.core.arrays import Floats


@dataclass(frozen=True)
class ResidualRule:
    marchenko_pastur_limit: float


@dataclass(frozen=True)
class Residual:
    gamma: float
    noise_variance: float
    top_eigenvalue: float
    edge_ratio: float
    usable: bool


def check_residual(
    covariance: Floats, basis: Floats, n_rows: int, rule: ResidualRule
) -> Residual | None:
    """None when the probe leaves nothing outside it."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    width, rank = basis.shape
    outside = float(np.trace(covariance) - (basis * (covariance @ basis)).sum())
    if outside <= 1e-10 * np.trace(covariance):
        return None

    def project(vector: Floats) -> Floats:
        return vector - basis @ (basis.T @ vector)

    operator: Any = LinearOperator(
        (width, width), lambda v: project(covariance @ project(v)), dtype=np.float64
    )
    start = np.random.default_rng(0).standard_normal((width,))
    [top], _ = eigsh(operator, k=1, which="LA", v0=start, tol=1e-8)
    gamma, variance = (width - rank) / n_rows, outside / (width - rank)
    edge = variance * (1 + np.sqrt(gamma)) ** 2
    return Residual(
        gamma, variance, float(top), float(top / edge), gamma < rule.marchenko_pastur_limit
    )

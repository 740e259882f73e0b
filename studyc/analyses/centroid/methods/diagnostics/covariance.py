"""Covariances: shrunk ones, and those of many cells from one product over the whole layer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from studyc.core.arrays import LEFT_OUT, Floats, Ints

Estimator = Literal["sample", "ledoit_wolf", "oas"]

_ROWS_AT_ONCE = 2048


def estimate_covariance(rows: Floats, estimator: Estimator) -> Floats:
    # scikit-learn's whole estimators also invert the result, which takes most of their time.
    from sklearn.covariance import ledoit_wolf_shrinkage

    covariance = np.atleast_2d(np.cov(rows, rowvar=False, bias=estimator != "sample"))
    if estimator == "ledoit_wolf":
        return _shrunk(covariance, ledoit_wolf_shrinkage(rows))
    return with_oas(covariance, len(rows)) if estimator == "oas" else covariance


def with_oas(covariance: Floats, n_rows: int) -> Floats:
    """A covariance (over N) after oracle approximating shrinkage."""
    width = len(covariance)
    level, energy = np.trace(covariance) / width, np.square(covariance).mean()
    excess = (n_rows + 1) * (energy - level**2 / width)
    return _shrunk(covariance, 1.0 if excess <= 0 else min((energy + level**2) / excess, 1.0))


def _shrunk(covariance: Floats, shrinkage: float) -> Floats:
    shrunk = (1 - shrinkage) * covariance
    shrunk[np.diag_indices_from(shrunk)] += shrinkage * np.trace(covariance) / len(covariance)
    return shrunk


def covariances(x: Floats, cells: Sequence[Ints]) -> Iterator[tuple[list[int], Floats]]:
    """Each distinct covariance (over N), with the indices of the cells whose rows it is of."""
    by_rows: dict[bytes, list[int]] = defaultdict(list)
    for index, codes in enumerate(cells):
        by_rows[(codes != LEFT_OUT).tobytes()].append(index)
    centre = x.mean(axis=0)

    def moments(rows: Ints) -> tuple[Floats, Floats]:
        first, second = np.zeros(x.shape[1]), np.zeros((x.shape[1], x.shape[1]))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = x[rows[start : start + _ROWS_AT_ONCE]] - centre
            first += block.sum(axis=0)
            second += block.T @ block
        return first, second

    whole = moments(np.arange(len(x)))
    for members in by_rows.values():
        kept = cells[members[0]] != LEFT_OUT
        if kept.mean() > 0.5:
            first, second = map(np.subtract, whole, moments(np.flatnonzero(~kept)))
        else:
            first, second = moments(np.flatnonzero(kept))
        mean = first / kept.sum()
        yield members, second / kept.sum() - np.outer(mean, mean)

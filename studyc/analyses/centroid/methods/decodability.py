"""Stage 1: the subspace in which a concept's centroids vary more than chance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import LEFT_OUT, Floats, Ints, group_sums, random_stream

_ROUNDING = 1e-12  # squared singular values under this share of the largest are no directions


@dataclass(frozen=True)
class RankRule:
    permutations: int
    rank_percentile: float


@dataclass(frozen=True, eq=False)
class CentroidSubspace:
    basis: Floats
    """Orthonormal, (d, r), strongest direction first."""
    mean: Floats
    centroids: Floats
    """In the basis, (K, r)."""
    spectrum: Floats
    """The squared singular values of the weighted centroids."""
    null: Floats
    """The percentile of each under shuffled values."""

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])


def fit_probes(
    x: Floats,
    cells: Sequence[Ints],
    rule: RankRule,
    *,
    seed: int,
    device: str = "cpu",
    advance: Callable[[float], None] = lambda _: None,
) -> list[CentroidSubspace]:
    """A probe for each cell, given as codes over the rows of `x`. They share their shuffles."""
    from .shuffles import null_spectra

    rng = random_stream(seed, "rank")
    nulls = null_spectra(x, cells, rule.permutations, rng, device=device, advance=advance)
    return [
        _fit(x, codes, np.percentile(null, rule.rank_percentile, axis=0))
        for codes, null in zip(cells, nulls, strict=True)
    ]


def weighted_centroids(x: Floats, codes: Ints) -> tuple[Floats, Floats, Floats]:
    """The mean, the centred centroids, and the weight √(n_v / N) of each."""
    counts = np.bincount(codes[codes != LEFT_OUT])
    sums = group_sums(x, codes, len(counts))
    mean = sums.sum(axis=0) / counts.sum()
    return mean, sums / counts[:, None] - mean, np.sqrt(counts / counts.sum())[:, None]


def leading_rank(spectrum: Floats, null: Floats) -> int:
    """How many directions in a row, from the first, exceed their null."""
    passes = (spectrum > null) & (spectrum > _ROUNDING * spectrum[0])
    return int(np.cumprod(passes).sum())


def _fit(x: Floats, codes: Ints, null: Floats) -> CentroidSubspace:
    mean, centroids, weights = weighted_centroids(x, codes)
    _, strengths, directions = np.linalg.svd(weights * centroids, full_matrices=False)
    spectrum = strengths[: len(null)] ** 2
    # Centroids of equal rows still differ by the rounding of their sums.
    basis = directions[: leading_rank(spectrum, null + _ROUNDING**2 * (mean @ mean))].T
    # An SVD leaves signs free. Put the first value on the negative side, for steady figures.
    basis = basis * np.where(centroids[0] @ basis > 0, -1, 1)
    return CentroidSubspace(basis, mean, centroids @ basis, spectrum, null)

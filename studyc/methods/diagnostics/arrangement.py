"""Step 2b's check: do the centroids keep their arrangement once spread is taken into account?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from studyc.methods.arrays import Floats, Ints, correlation, draws, p_value

Estimator = Literal["sample", "ledoit_wolf", "oas"]

_FEWEST_VALUES = 4  # three values have three distances, too few to rank
_DRAWS_AT_ONCE = 50


@dataclass(frozen=True)
class ArrangementRule:
    sample_covariance_ratio: float
    ledoit_wolf_ratio: float
    mahalanobis_ridge: float
    mahalanobis_permutations: int
    mahalanobis_bootstraps: int
    mahalanobis_correlation: float
    mahalanobis_lower_end: float
    interval_level: float


@dataclass(frozen=True)
class Arrangement:
    estimator: Estimator
    spearman: float
    lower_end: float
    p_value: float
    meets_conditions: bool
    """Before the false discovery rate over cells."""


def check_arrangement(
    z: Floats, codes: Ints, rule: ArrangementRule, *, seed: int
) -> Arrangement | None:
    """None with too few values, or a value without spread."""
    from scipy.spatial.distance import pdist, squareform
    from scipy.stats import rankdata

    groups = [z[codes == code] for code in range(codes.max() + 1)]
    if len(groups) < _FEWEST_VALUES or any(
        np.ptp(g, axis=0).max() <= 1e-9 * z.std() for g in groups
    ):
        return None
    ratio = min(map(len, groups)) / z.shape[1]
    estimator: Estimator = "ledoit_wolf" if ratio >= rule.ledoit_wolf_ratio else "oas"
    if ratio >= rule.sample_covariance_ratio:
        estimator = "sample"
    mahalanobis = mahalanobis_distances(groups, estimator, rule.mahalanobis_ridge)
    euclidean = pdist(np.array([group.mean(axis=0) for group in groups]))
    ranks, other_ranks = rankdata(mahalanobis), rankdata(euclidean)
    spearman = float(correlation(ranks, other_ranks))

    # Pairs that share a value are not independent, so it is values that are shuffled and resampled.
    rng, first, second = draws(seed, "arrangement"), *np.triu_indices(len(groups), k=1)
    square, centred = squareform(ranks - ranks.mean()), other_ranks - other_ranks.mean()
    orders = (rng.permutation(len(groups)) for _ in range(rule.mahalanobis_permutations))
    null = np.array([square[order[first], order[second]] @ centred for order in orders])
    picks = rng.multinomial(
        len(groups), np.full(len(groups), 1 / len(groups)), rule.mahalanobis_bootstraps
    )
    resampled = np.concatenate(
        [
            weighted_spearman(
                mahalanobis, euclidean, (part[:, first] * part[:, second]).astype(float)
            )
            for part in np.array_split(picks, 1 + len(picks) // _DRAWS_AT_ONCE)
        ]
    )
    defined = resampled[~np.isnan(resampled)]
    lower = float(np.quantile(defined, (1 - rule.interval_level) / 2)) if len(defined) else -1.0
    correlated = spearman >= rule.mahalanobis_correlation and lower >= rule.mahalanobis_lower_end
    p = p_value(float(square[first, second] @ centred), null)
    return Arrangement(estimator, spearman, lower, p, correlated)


def mahalanobis_distances(groups: list[Floats], estimator: Estimator, ridge: float) -> Floats:
    """Between each two centroids, under their pooled covariance, in the order of `pdist`."""
    import torch
    from sklearn.covariance import ledoit_wolf, oas

    def covariance(rows: Floats) -> Floats:
        if estimator == "sample":
            return np.atleast_2d(np.cov(rows, rowvar=False))
        return np.asarray((ledoit_wolf if estimator == "ledoit_wolf" else oas)(rows)[0])

    freedom = torch.tensor([len(rows) - 1.0 for rows in groups], dtype=torch.float64)
    scatters = (
        torch.tensor(np.array([covariance(rows) for rows in groups])) * freedom[:, None, None]
    )
    # The ridge is a share of the mean eigenvalue, so the pair's is the sum of its members'.
    diagonals = scatters.diagonal(dim1=1, dim2=2)
    diagonals += ridge * diagonals.mean(dim=1, keepdim=True)
    centroids = torch.tensor(np.array([rows.mean(axis=0) for rows in groups]))
    distances = []
    for i in range(len(groups) - 1):
        factors = torch.linalg.cholesky(scatters[i] + scatters[i + 1 :])
        gaps = (centroids[i + 1 :] - centroids[i])[..., None]
        white = torch.linalg.solve_triangular(factors, gaps, upper=False)
        distances.append(white.norm(dim=(1, 2)) * (freedom[i] + freedom[i + 1 :]).sqrt())
    return torch.cat(distances).numpy()


def weighted_spearman(a: Floats, b: Floats, repeats: Floats) -> Floats:
    """Spearman's correlation when item j is taken `repeats[..., j]` times, or NaN."""

    def centred_ranks(values: Floats) -> Floats:
        order = np.argsort(values)
        running = np.cumsum(repeats.take(order, axis=-1), axis=-1)
        return np.asarray(
            running.take(np.argsort(order), axis=-1) - (repeats + running[..., -1:]) / 2
        )

    first, second = centred_ranks(a), centred_ranks(b)
    ab, aa, bb = (
        np.einsum("...j,...j,...j->...", repeats, u, v)
        for u, v in ((first, second), (first, first), (second, second))
    )
    return np.asarray(ab / np.sqrt(np.where(aa > 0, aa * bb, np.nan)))

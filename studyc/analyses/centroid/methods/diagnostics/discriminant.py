"""Linear discriminant analysis inside the probe subspace, and again in the full space."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studyc.core.arrays import Floats, Ints, random_stream

from ..decodability import leading_rank, weighted_centroids
from .covariance import estimate_covariance, oas_shrinkage

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class DiscriminantRule:
    lda_permutations: int
    rank_percentile: float
    lda_folds: int
    lda_examples: int
    lda_shrinkage_ratio: float
    lda_diagonal_load: float
    lda_agreement: float
    lda_partial_agreement: float


@dataclass(frozen=True, eq=False)
class Discriminant:
    directions: Floats
    """(r, directions), in the probe's coordinates."""
    eigenvalues: Floats
    null: Floats
    accuracy: Floats
    """Of the nearest neighbour along the first 1, 2, ... directions, on held-out rows."""
    permutation_rank: int
    accuracy_rank: int
    shrunk: bool


def fit_discriminant(
    z: Floats, codes: Ints, rule: DiscriminantRule, *, seed: int, device: str = "cpu"
) -> Discriminant:
    """Shuffling values leaves the total scatter as it is, so this is Stage 1 on whitened rows."""
    from ..shuffles import null_spectra

    n_rows, rank = z.shape
    if shrunk := n_rows / rank < rule.lda_shrinkage_ratio:
        total = estimate_covariance(z, "ledoit_wolf")
    else:
        total = z.T @ z / n_rows
        total += rule.lda_diagonal_load * np.trace(total) / rank * np.eye(rank)
    variances, axes = np.linalg.eigh(total)
    whitening = axes / np.sqrt(variances)
    white = z @ whitening

    _, centroids, weights = weighted_centroids(white, codes)
    _, strengths, rotation = np.linalg.svd(weights * centroids, full_matrices=False)
    rng = random_stream(seed, "discriminant")
    [shuffled] = null_spectra(white, [codes], rule.lda_permutations, rng, device=device)
    null = np.percentile(shuffled, rule.rank_percentile, axis=0)

    sample = random_stream(seed, "neighbours").permutation(n_rows)[: rule.lda_examples]
    by_fold = neighbour_accuracy(white[sample] @ rotation.T, codes[sample], rule.lda_folds)
    accuracy = by_fold.mean(axis=0)
    error = by_fold[:, accuracy.argmax()].std(ddof=1) / np.sqrt(len(by_fold))
    return Discriminant(
        directions=whitening @ rotation.T,
        eigenvalues=strengths**2,
        null=null,
        accuracy=accuracy,
        permutation_rank=leading_rank(strengths**2, null),
        accuracy_rank=int((accuracy >= accuracy.max() - error).argmax()) + 1,
        shrunk=shrunk,
    )


def neighbour_accuracy(points: Floats, codes: Ints, folds: int) -> Floats:
    """By fold and by number of leading coordinates, (folds, r). Row i is in fold i % folds."""
    from ..threads import map_on_cores

    def accuracy_in(fold: int) -> list[float]:
        held = np.arange(len(points)) % folds == fold
        queries, known = (points[rows].T.astype(np.float32, order="C") for rows in (held, ~held))
        distances = np.zeros((queries.shape[1], known.shape[1]), dtype=np.float32)
        step, accuracy = np.empty_like(distances), []
        for query, other in zip(queries, known, strict=True):
            distances += np.square(np.subtract.outer(query, other, out=step), out=step)
            accuracy.append((codes[~held][distances.argmin(axis=1)] == codes[held]).mean())
        return accuracy

    return np.array(list(map_on_cores(accuracy_in, range(min(folds, len(points))))))


def shrunk_factor(covariance: "Tensor", n_rows: int) -> "Tensor":
    """The Cholesky factor of a covariance (over N), which is first shrunk in place by OAS."""
    from torch.linalg import cholesky

    level, entries = float(covariance.diagonal().mean()), covariance.reshape(-1)
    energy = float(entries @ entries) / len(entries)
    shrinkage = oas_shrinkage(level, energy, len(covariance), n_rows)
    covariance.mul_(1 - shrinkage).diagonal().add_(shrinkage * level)
    factor: Tensor = cholesky(covariance.mT)  # LAPACK's order, which copies faster
    return factor


def full_space_cosine(x: Floats, codes: Ints, factor: "Tensor", direction: Floats) -> float:
    """|cos| between `direction` and the leading discriminant of the full space.

    `factor` is the Cholesky factor of the rows' total covariance.
    """
    from torch.linalg import solve_triangular

    from ..tensors import double, product, to_numpy

    _, centroids, weights = weighted_centroids(x, codes)
    white = solve_triangular(factor, double(weights * centroids, factor.device).mT, upper=False)
    mixture = np.linalg.eigh(to_numpy(product(white.mT, white))).eigenvectors[:, -1:]
    leading = white @ double(mixture, factor.device)
    full = to_numpy(solve_triangular(factor.mT, leading, upper=True))[:, 0]
    return float(abs(full @ direction) / (np.linalg.norm(full) * np.linalg.norm(direction)))


def agreement(cosine: float, rule: DiscriminantRule) -> str:
    if cosine >= rule.lda_agreement:
        return "full"
    return "partial" if cosine >= rule.lda_partial_agreement else "none"

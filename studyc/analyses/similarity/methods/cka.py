"""Linear CKA (Kornblith et al. 2019), with the unbiased estimator of HSIC (Song et al. 2012).

The usual estimator is near 1 for any two sets of activations that are wider than they are many.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats
from studyc.stats.intervals import Estimate

LEAST_EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class Kernel:
    """The examples' inner products, U-centred (Székely and Rizzo 2014) and of norm 1."""

    values: NDArray[np.float32]

    @classmethod
    def of(cls, activations: Floats) -> "Kernel | None":
        """None if the activations do not vary."""
        centred = activations - activations.mean(axis=0)
        gram = centred @ centred.T
        np.fill_diagonal(gram, 0)
        n = len(gram)
        sums = gram.sum(axis=0)
        gram += sums.sum() / ((n - 1) * (n - 2)) - np.add.outer(sums, sums) / (n - 2)
        np.fill_diagonal(gram, 0)
        norm = np.linalg.norm(gram)
        is_constant = norm <= 1e-10 * np.square(activations).sum()
        return None if is_constant else cls((gram / norm).astype(np.float32))

    def shuffled(self, order: NDArray[np.int64]) -> "Kernel":
        return Kernel(self.values[order][:, order])


def alignment(first: Kernel, second: Kernel) -> float:
    return float(np.einsum("ij,ij->i", first.values, second.values).sum(dtype=float))


def alignment_with_interval(first: Kernel, second: Kernel) -> Estimate:
    """By the jackknife over examples.

    The rows of a U-centred matrix sum to zero, so an example takes a fixed multiple of its own row
    out of each inner product when it is left out.
    """
    from scipy.stats import t as student

    n = len(first.values)
    pairs = (first, second), (first, first), (second, second)
    rows = np.stack([np.einsum("ij,ij->i", a.values, b.values, dtype=float) for a, b in pairs])
    totals = rows.sum(axis=1, keepdims=True)
    across, *within = totals - 2 * (n - 2) / (n - 3) * rows
    left_out = across / np.sqrt(np.prod(within, axis=0).clip(min=1e-30))
    cka = float(totals[0, 0])
    reach = student.isf(0.025, n - 1) * np.sqrt((n - 1) * left_out.var())
    return Estimate(cka, cka - reach, cka + reach).widened(1, -1, max(1, cka))

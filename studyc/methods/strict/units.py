"""A cell as the strict rules see it: rows, their values, and which of them are not independent."""

from dataclasses import dataclass

import numpy as np

from studyc.methods.arrays import Floats, Ints

_SAME = 1e-3  # of the rows' distance from their mean
_SKETCH = 8


@dataclass(frozen=True, eq=False)
class Observations:
    x: Floats
    """(N, d)."""
    codes: Ints
    units: Ints
    """Numbers the independent units from 0. Each is shuffled, flipped or resampled whole."""

    @property
    def n_values(self) -> int:
        return int(self.codes.max(initial=-1)) + 1

    @property
    def n_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    @property
    def value_of_unit(self) -> Ints | None:
        """None if the concept varies within a unit."""
        values = np.zeros(self.n_units, dtype=np.int64)
        values[self.units] = self.codes
        return values if (values[self.units] == self.codes).all() else None

    def ranks_within_values(self, rng: np.random.Generator) -> Ints:
        """Each unit's place when they are shuffled, and then sorted by a value that they have."""
        values = np.zeros(self.n_units, dtype=np.int64)
        values[self.units] = self.codes
        return np.argsort(np.lexsort((rng.random(self.n_units), values)))

    def dealt_by_lot(self, rng: np.random.Generator) -> Ints:
        """The values, dealt anew to whole units; or to rows, where a unit has several."""
        if (values := self.value_of_unit) is None:
            return rng.permutation(self.codes)
        return rng.permutation(values)[self.units]


def twins(x: np.ndarray) -> Ints:
    """For each row, the first that equals it up to rounding."""
    from scipy.spatial import KDTree

    first = np.arange(len(x))
    reach = _SAME * float(np.sqrt(x.var(axis=0, dtype=float).sum()))
    if not reach:
        return np.zeros_like(first)
    # Near rows are near in a few random directions too, where they are quick to find.
    directions = np.random.default_rng(0).normal(size=(x.shape[1], _SKETCH)) / np.sqrt(_SKETCH)
    sketch = np.concatenate([part @ directions for part in np.array_split(x, 1 + len(x) // 4096)])
    tree = KDTree(sketch)
    nearest = tree.query(sketch, k=[2], distance_upper_bound=3 * reach)[0]
    for row in np.flatnonzero(np.isfinite(nearest)):
        if first[row] == row:
            near = np.array(tree.query_ball_point(sketch[row], 3 * reach))
            near = near[(near > row) & (first[near] == near)]
            first[near[np.linalg.norm(x[near] - x[row], axis=1) <= reach]] = row
    return first

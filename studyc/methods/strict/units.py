"""A cell as the strict rules see it: rows, their values, and which of them are not independent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyc.methods.arrays import Floats, Ints

_SAME = 0.01  # of the rows' distance from their mean; bfloat16 rounds to a few thousandths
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

    @cached_property
    def _some_value_of_unit(self) -> Ints:
        values = np.zeros(self.n_units, dtype=np.int64)
        values[self.units] = self.codes
        return values

    @cached_property
    def value_of_unit(self) -> Ints | None:
        """None if the concept varies within a unit."""
        values = self._some_value_of_unit
        return values if (values[self.units] == self.codes).all() else None

    def ranks_within_values(self, rng: np.random.Generator) -> Ints:
        """Each unit's place when they are shuffled, and then sorted by a value that they have."""
        return np.argsort(np.lexsort((rng.random(self.n_units), self._some_value_of_unit)))

    def dealt_by_lot(self, rng: np.random.Generator) -> Ints:
        """The values, dealt anew to whole units; or in runs, where a unit has several."""
        if (values := self.value_of_unit) is not None:
            return rng.permutation(values)[self.units]
        giving, taking = (
            np.lexsort((rng.random(len(self.units)), rng.permutation(self.n_units)[self.units]))
            for _ in range(2)
        )
        return self.codes[giving][np.argsort(taking)]


def quieting(x: np.ndarray) -> Floats:
    """What to divide coordinates by, so that none is louder than the median."""
    spread = x.std(axis=0, dtype=float)
    return np.asarray(np.maximum(spread, np.median(spread[spread > 0]) if spread.any() else 1))


def twins(x: np.ndarray, exact: Ints) -> Ints:
    """For each row, the first that equals it up to rounding. `exact` numbers the distinct rows."""
    from scipy.spatial import KDTree

    _, distinct, index = np.unique(exact, return_index=True, return_inverse=True)
    if x.shape[1] < _SKETCH or len(distinct) < 2:  # in so few coordinates, rows meet by chance
        return distinct[index]
    points = x[distinct].astype(np.float32)
    points -= points.mean(axis=0)
    points /= quieting(points)
    first, reach = np.arange(len(points)), _SAME * np.linalg.norm(points) / np.sqrt(len(points))
    # Near rows are near in a few random directions too, where they are quick to find.
    directions = np.random.default_rng(0).normal(size=(x.shape[1], _SKETCH)) / np.sqrt(_SKETCH)
    tree = KDTree(sketch := points @ directions.astype(np.float32))
    nearest = np.ravel(tree.query(sketch, k=[2], distance_upper_bound=3 * reach)[1])
    for row in np.flatnonzero(nearest < len(points)):
        if first[row] == row and np.linalg.norm(points[nearest[row]] - points[row]) <= 2 * reach:
            near = np.array(tree.query_ball_point(sketch[row], 3 * reach))
            near = near[(near > row) & (first[near] == near)]
            first[near[np.linalg.norm(points[near] - points[row], axis=1) <= reach]] = row
    return distinct[first][index]

"""The covariance of each cell's rows, from one product over the whole layer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from studyc.methods.arrays import LEFT_OUT, Floats, Ints

_ROWS_AT_ONCE = 2048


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

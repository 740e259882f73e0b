"""Which rows and values make up a cell, and the settings that prepare its activations."""

from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import LEFT_OUT, Floats, Ints, unit_rows

_NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class CellRows:
    values: Ints
    """The K values that reach the floor, as the concept's own codes."""
    example_codes: Ints
    """Each example's index into `values`, or `LEFT_OUT`."""
    row_codes: Ints
    """The same for each distinct activation."""
    conflict: tuple[int, int] | None
    """Two examples that share an activation but not a value, if most examples are like that."""
    n_clashing: int
    """The examples like that, which are left out."""

    @property
    def counts(self) -> Ints:
        """Rows of each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    @property
    def rows(self) -> Ints:
        return np.flatnonzero(self.row_codes != LEFT_OUT)

    @property
    def codes(self) -> Ints:
        return self.row_codes[self.rows]

    @property
    def examples(self) -> Ints:
        return np.flatnonzero(self.example_codes != LEFT_OUT)


def form_cell(concept_codes: Ints, row_of: Ints, floor: int) -> CellRows:
    """`row_of` numbers each example's distinct activation, or is `LEFT_OUT` if it is not kept.

    The floor counts examples. The statistics count each activation once, since copies of one
    activation would make noise look like a signal.
    """
    usable = (row_of != LEFT_OUT) & (concept_codes != LEFT_OUT)
    some_code = np.full(row_of.max(initial=0) + 1, LEFT_OUT)
    some_code[row_of[usable]] = concept_codes[usable]
    clashing = usable & np.isin(row_of, row_of[usable & (concept_codes != some_code[row_of])])
    usable &= ~clashing
    values = np.flatnonzero(np.bincount(concept_codes[usable]) >= floor)
    inside = np.flatnonzero(usable & np.isin(concept_codes, values))
    example_codes = np.full(len(row_of), LEFT_OUT)
    example_codes[inside] = np.searchsorted(values, concept_codes[inside])

    rows, first = np.unique(row_of[inside], return_index=True)
    row_codes = np.full(row_of.max(initial=LEFT_OUT) + 1, LEFT_OUT)
    row_codes[rows] = example_codes[inside[first]]
    # Where most examples clash, the few that happen not to are no fair sample.
    conflict = first_conflict(concept_codes, row_of) if clashing.sum() > usable.sum() else None
    return CellRows(values, example_codes, row_codes, conflict, int(clashing.sum()))


def first_conflict(codes: Ints, row_of: Ints) -> tuple[int, int] | None:
    """Two examples that share an activation but not a code."""
    usable = np.flatnonzero((row_of != LEFT_OUT) & (codes != LEFT_OUT))
    _, first, row = np.unique(row_of[usable], return_index=True, return_inverse=True)
    twins = usable[first[row]]
    clashing = np.flatnonzero(codes[twins] != codes[usable])
    return (int(twins[clashing[0]]), int(usable[clashing[0]])) if clashing.size else None


def is_function_of(codes: Ints, other: Ints) -> bool:
    """Whether `other` settles `codes` wherever it has a value, and has one nearly everywhere."""
    covered = np.mean(other[codes != LEFT_OUT] != LEFT_OUT)
    return bool(covered >= _NEARLY_ALL) and not first_conflict(codes, other)


def without_directions(x: Floats, directions: Floats) -> Floats:
    """The `answer` setting: each row loses its part along its own direction."""
    unit = unit_rows(directions)
    return np.asarray(x - np.einsum("nd,nd->n", x, unit)[:, None] * unit)

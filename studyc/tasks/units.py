"""Finds what carries a concept: the column whose rows are not independent.

A model tells Lyon from Oslo, so any labelling of 40 cities can be read from their 800 sentences.
Only whole cities, shuffled or held out, can show that one labelling is more than any other.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from studyc.spec.expressions import template_fields
from studyc.spec.study import NO_UNIT, Task
from studyc.tasks.evaluation import Evaluator
from studyc.tasks.names import Definition, columns_behind, names_behind
from studyc.tasks.targets import Target

Ints = NDArray[np.int64]
_GLANCE = 2000  # examples, in which most columns already fail to settle a concept


@dataclass(frozen=True, eq=False)
class Unit:
    column: str | None
    """None where each example is a unit."""
    codes: Ints
    count: int
    """Among the examples that have a value."""
    is_input: bool = False
    """The concept is its own unit: its values are what a field of the prompt holds."""
    is_crossed: bool = False
    """It is computed from several columns whose values recur, and no one of them settles it."""


class Columns:
    """A task's columns as numbers, equal where the cells are. Each empty cell is apart."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._codes: dict[str, Ints] = {}
        self.source = list(evaluator.table.columns)

    def __getitem__(self, name: str) -> Ints:
        if name not in self._codes:
            numbers: dict[str | int, int] = {}
            cells = enumerate(self._evaluator.column(name))
            keys = (index if cell is None else str(cell) for index, cell in cells)
            self._codes[name] = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        return self._codes[name]

    def is_text(self, name: str) -> bool:
        return any(isinstance(cell, str) for cell in self._evaluator.column(name)[:_GLANCE])


def unit_of(
    name: str, target: Target, task: Task, defined: dict[str, Definition], columns: Columns
) -> Unit:
    """The stated column, or else the coarsest that settles the concept and is finer than it.

    Other concepts are no candidates, so that adding one changes no result.
    """
    concept, present = task.concepts[name], target.present
    values = np.unique(target.values[present], axis=0, return_inverse=True)[1].reshape(-1)
    n_values, rows = int(values.max(initial=-1)) + 1, np.arange(len(present))
    fields = [field for template in task.prompt.values() for field in template_fields(template)]
    inputs = names_behind(concept.role_names or [name], defined)

    def count(column: str) -> int:
        return len(np.unique(columns[column][present]))

    def settles(column: str) -> bool:
        codes = columns[column][present]
        return is_constant_within(values[:_GLANCE], codes[:_GLANCE]) and is_constant_within(
            values, codes
        )

    # A number is its own city's alone, yet a regression must not meet that city twice.
    continuous = concept.kind == "continuous"
    if (stated := concept.unit or task.unit) == NO_UNIT:
        return Unit(None, rows, len(values))
    if stated is not None:
        if not continuous and settles(stated) and count(stated) == n_values:
            return Unit(None, rows, len(values), is_input=True)
        return Unit(stated, columns[stated], count(stated))

    helpers = [column for column in task.examples.columns if column in inputs]
    candidates = dict.fromkeys([*fields, *helpers, *columns.source])
    counts = {column: count(column) for column in candidates if settles(column)}
    finer = {
        column: n
        for column, n in counts.items()
        if n > n_values or (continuous and (column in fields or columns.is_text(column)))
    }
    is_input = not continuous and any(counts.get(field) == n_values for field in fields)
    if finer and finer[coarsest := min(finer, key=finer.__getitem__)] < len(values):
        return Unit(coarsest, columns[coarsest], finer[coarsest], is_input)
    behind = columns_behind(inputs, defined) & set(columns.source)
    crossed = not concept.roles and sum(2 * count(column) <= len(values) for column in behind) > 1
    return Unit(None, rows, len(values), is_input, crossed)


def is_constant_within(values: Ints, groups: Ints) -> bool:
    some = np.zeros(groups.max(initial=0) + 1, dtype=values.dtype)
    some[groups] = values
    return bool((some[groups] == values).all())

"""Computes a task's derived columns, each when it is first read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from studyc.data import concepts
from studyc.data.concepts import EMPTY, Coding
from studyc.data.names import Definition
from studyc.data.table import Column, Scalar, Table, Value, as_cell, is_nested, plain
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.concept import Concept
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.expressions import Expression
from studyc.spec.study import Task

_NESTED_COST = 8  # an item of a list takes about this many times the memory of its text


class Reported(Exception):
    """A failure that is already among the findings."""


@contextmanager
def reporting(at: KeyPath, findings: Findings) -> Iterator[None]:
    with findings.reporting(at), suppress(Reported):
        yield


class Evaluator:
    def __init__(
        self,
        table: Table,
        task: Task,
        at: KeyPath,
        defined: dict[str, Definition],
        findings: Findings,
    ) -> None:
        self.table = table
        self._task = task
        self._at = at
        self._defined = defined
        self._findings = findings
        self._columns = dict(table.columns)
        self._codings: dict[str, Coding] = {}

    def replacing(self, columns: dict[str, Column]) -> "Evaluator":
        """With other values in some columns, from which all else is derived anew."""
        other = Evaluator(self.table, self._task, self._at, self._defined, self._findings)
        for name, column in columns.items():
            original = self.table.columns.get(name)  # which may have several names
            aliases = [alias for alias, each in self.table.columns.items() if each is original]
            other._columns |= dict.fromkeys([name, *aliases], column)
        return other

    def has(self, name: str) -> bool:
        return name in self._columns or name in self._defined

    def column(self, name: str) -> Column:
        if name not in self._columns:
            definition = self._defined[name]
            self._columns[name] = (
                self.evaluate(definition) if definition.expression else self._joint_values(name)
            )
        return self._columns[name]

    def coding(self, name: str) -> Coding:
        if name not in self._codings:
            concept = self._task.concepts.get(name, Concept())  # a role may be a bare column
            try:
                coding = (
                    concepts.joint([self.coding(part) for part in concept.joint])
                    if concept.joint
                    else concepts.code(concept, self.column(name), self.table.describe)
                )
                limits.VALUES.check(len(coding.labels), "it")
            except UserError as error:
                at = (*self._at, "concepts", name)
                raise self.fail(at, f"concept `{name}`: {error.message}", error.hint) from None
            self._codings[name] = coding
        return self._codings[name]

    def evaluate(self, definition: Definition) -> Column:
        expression = definition.expression
        assert expression is not None
        names = [n for n in expression.names if n in self._columns or n in self._defined]
        if expression.bare_name in names:
            return self.column(names[0])  # keeps the source's spelling

        if expression.members and definition.at[-1] in (
            "answer",
            "foil",
            "choices",
        ):  # each keeps its spelling
            members = (self.evaluate(Definition.of(x, definition.at)) for x in expression.members)
            return list(map(list, zip(*members, strict=True)))

        columns = [[plain(cell) for cell in self.column(name)] for name in names]
        rows = list(zip(*columns, strict=True)) if names else [()] * len(self.table.rows)
        # `a % 10` has as many distinct inputs as `a` has values. Types keep 1 from True.
        keys: Sequence[Any] = [(row, *map(type, row)) for row in rows]
        if any(is_nested(cell) for column in columns for cell in column):
            keys = range(len(rows))
        results: dict[Any, Value] = {}
        characters = 0
        for index, key in enumerate(keys):
            if key not in results:
                values = dict(zip(names, rows[index], strict=True))
                results[key] = self._apply(expression, values, definition.at, index)
            if isinstance(made := results[key], str | list | dict):
                size = len(made) if isinstance(made, str) else _NESTED_COST * len(str(made))
                limits.TEXT.check(characters := characters + size, "this")
        return [results[key] for key in keys]

    def fail(self, at: KeyPath, message: str, hint: str | None = None) -> Reported:
        self._findings.error(at, message, hint)
        return Reported()

    def _apply(
        self, expression: Expression, values: dict[str, Value], at: KeyPath, index: int
    ) -> Value:
        if None in values.values() and not expression.handles_empty:
            return None
        try:
            result = expression(self._task.constants | values)
        except UserError as error:
            message = f"`{expression.text}` fails on {self.table.describe(index)}: {error.message}"
            raise self.fail(at, message, error.hint) from None
        except Exception as error:  # the user's code may raise anything
            cause = f"{type(error).__name__}: {error}"
            message = f"`{expression.text}` fails on {self.table.describe(index)}: {cause}"
            texts = [name for name, value in values.items() if isinstance(value, str)]
            hint = "guard it with `x if ... else None`, or filter with `where`"
            if texts and isinstance(error, TypeError):
                hint = f"`{texts[0]}` is text: one cell that is no number makes a column text"
            raise self.fail(at, message, hint) from None
        too_large = isinstance(result, int) and result.bit_length() > 1000
        if too_large or (isinstance(result, float) and not math.isfinite(result)):
            raise self.fail(at, f"`{expression.text}` overflows on {self.table.describe(index)}")
        if not isinstance(result, Scalar | list | tuple | dict):
            message = f"`{expression.text}` gives a {type(result).__name__}"
            raise self.fail(at, message, "it must give a number, a boolean, text or a list")
        return plain(as_cell(result))

    def _joint_values(self, name: str) -> Column:
        coding = self.coding(name)
        levels = coding.labels if coding.positions is None else list(map(int, coding.positions))
        return [None if code == EMPTY else levels[code] for code in coding.codes]

"""A table of examples, whose cells keep the spelling of their source."""

import datetime
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any, TypeAlias

from studyc.core.random_tokens import placeholder
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.values import Date, Spelled, whole_characters

Scalar: TypeAlias = bool | int | float | str | None
Value: TypeAlias = Scalar | list[Any] | dict[Any, Any]
Column: TypeAlias = Sequence[Value | Spelled]


def plain(cell: Value | Spelled) -> Value:
    if isinstance(cell, list):
        return list(map(plain, cell))
    if isinstance(cell, dict):
        return {key: plain(item) for key, item in cell.items()}
    return cell.value if isinstance(cell, Spelled) else cell


def is_nested(cell: Value | Spelled) -> bool:
    return isinstance(cell, list | dict)


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    rows: Sequence[int]
    """Each example's row in its source, from 0, before `where` and `sample`."""

    @classmethod
    def of(cls, columns: dict[str, Column]) -> "Table":
        count = len(next(iter(columns.values()), ()))
        if count == 0:
            raise UserError("there are no examples", "a table needs a header and a row under it")
        check_size(count, len(columns))
        return cls(columns, range(count))

    def take(self, indices: Sequence[int]) -> "Table":
        # A column with several names stays one.
        taken = {id(column): [column[i] for i in indices] for column in self.columns.values()}
        columns: dict[str, Column] = {name: taken[id(c)] for name, c in self.columns.items()}
        return Table(columns, [self.rows[i] for i in indices])

    def only(self, names: Collection[str]) -> "Table":
        return Table({k: column for k, column in self.columns.items() if k in names}, self.rows)

    def describe(self, index: int) -> str:
        """One example, for a message."""
        cells = [(name, column[index]) for name, column in self.columns.items()][:6]
        shown = ", ".join(f"{name}={'' if x is None else str(x)[:40]}" for name, x in cells)
        return f"example {self.rows[index] + 1} ({shown})"


def from_grid(grid: dict[str, tuple[Any, ...]]) -> Table:
    check_size(math.prod(map(len, grid.values())), len(grid))
    return Table.of(dict(zip(grid, zip(*product(*grid.values()), strict=True), strict=True)))


def from_rows(rows: Sequence[dict[str, Any]]) -> Table:
    names = dict.fromkeys(name for row in rows for name in row)
    check_size(len(rows), len(names))
    return Table.of({whole_characters(k): [as_cell(row.get(k)) for row in rows] for k in names})


def of_random_tokens(count: int, length: int) -> Table:
    limits.EXAMPLES.check(count, "this source")
    limits.RANDOM_TOKENS.check(count * length, "this source")
    return Table.of({"tokens": [placeholder(draw) for draw in range(1, count + 1)]})


def as_cell(value: Any) -> Value | Spelled:
    """What a file or an expression gave, in the types of a table."""
    return None if value == "" else _as_value(value)


def _as_value(value: Any) -> Any:
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, Scalar | Spelled):
        return None if isinstance(value, float) and math.isnan(value) else value
    if isinstance(value, list | tuple):
        return list(map(_as_value, value))
    if isinstance(value, dict):
        return {plain(_as_value(key)): _as_value(item) for key, item in value.items()}
    if isinstance(value, datetime.date):
        return Date(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def check_size(examples: int, columns: int) -> None:
    limits.EXAMPLES.check(examples, "this source")
    limits.TABLE_VALUES.check(examples * columns, "this source")


def check_before_reading(rows: Iterator[Any], separators: int, path: Path) -> None:
    """Counts without keeping, since Python's rows take many times the size of their file."""
    limits.TABLE_VALUES.check(separators, str(path))
    limits.EXAMPLES.check(sum(1 for _ in islice(rows, limits.EXAMPLES.most + 1)), str(path))


def check_distinct(names: list[str], path: Path, hint: str = "rename one") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{path} names the column `{name}` twice", hint)

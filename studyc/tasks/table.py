"""A table of examples, whose cells keep the spelling of their source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.source import Spelled

Value: TypeAlias = bool | int | float | str | None
Column: TypeAlias = Sequence[Value | Spelled]


def plain(cell: Value | Spelled) -> Value:
    return cell.value if isinstance(cell, Spelled) else cell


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
        columns: dict[str, Column] = {
            name: [column[i] for i in indices] for name, column in self.columns.items()
        }
        return Table(columns, [self.rows[i] for i in indices])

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
    return Table.of({name: [_cell(row.get(name)) for row in rows] for name in names})


def _cell(value: Any) -> Value | Spelled:
    if value == "" or (isinstance(value, float) and math.isnan(value)):
        return None
    return value if isinstance(value, Value | Spelled) else str(value)


def check_size(examples: int, columns: int) -> None:
    limits.EXAMPLES.check(examples, "this source")
    limits.TABLE_VALUES.check(examples * columns, "this source")

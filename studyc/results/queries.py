"""Queries on the results, and their answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import duckdb

from studyc.errors import UserError

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

# Quoted text and comments are matched only to be passed over.
_PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--.*|\$([A-Za-z_]\w*)""")


@dataclass(frozen=True)
class Result:
    """The answer to a query."""

    columns: list[str]
    rows: list[tuple[Any, ...]]
    query: str = field(default="", compare=False, repr=False)
    parameters: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def sql(self) -> str:
        """The query with its parameters written in, for a reader to run."""

        def written(match: re.Match[str]) -> str:
            return literal(self.parameters[match[1]]) if match[1] in self.parameters else match[0]

        return _PARAMETER.sub(written, self.query).strip()

    def records(self) -> list[Row]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def df(self) -> "pandas.DataFrame":
        """As a data frame, in which a verdict that was not reached is `pandas.NA`."""
        import pandas

        frame = pandas.DataFrame.from_records(self.rows, columns=self.columns, coerce_float=True)
        verdicts = [
            c for i, c in enumerate(self.columns) if any(type(r[i]) is bool for r in self.rows)
        ]
        return frame.astype(dict.fromkeys(verdicts, "boolean"))

    def without_empty_columns(self) -> "Result":
        kept = [i for i in range(len(self.columns)) if any(r[i] is not None for r in self.rows)]
        rows = [tuple(row[i] for i in kept) for row in self.rows]
        return replace(self, columns=[self.columns[i] for i in kept], rows=rows)


class Results:
    """A connection that can change neither the database nor any other file."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def query(self, sql: str, /, **parameters: Any) -> Result:
        """The query names each parameter as `$name`."""
        # A value that was picked from a data frame is NumPy's, which DuckDB does not take.
        parameters = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in parameters.items()}
        try:
            cursor = self._connection.execute(sql, parameters)
            if cursor is None:
                raise UserError("the query is empty", "try `FROM verdicts`")
            columns = [column[0] for column in cursor.description]
            return Result(columns, cursor.fetchall(), sql, parameters)
        except duckdb.Error as error:
            hint = "queries only read; `SHOW TABLES` lists the views, and `DESCRIBE` one's columns"
            raise UserError(str(error).strip(), hint) from None


def parameters_of(query: str) -> list[str]:
    return list(dict.fromkeys(filter(None, _PARAMETER.findall(query))))


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if value is None or isinstance(value, int | float):
        return "NULL" if value is None else str(value)
    return "'" + str(value).replace("'", "''") + "'"

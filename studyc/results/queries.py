"""Queries on the results, and their answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import duckdb

from studyc.core.steps import Row
from studyc.errors import UserError

if TYPE_CHECKING:
    import pandas


# Quoted text and comments are matched only to be passed over.
_PARAMETER = re.compile(r"""'[^']*'|"[^"]*"|--.*|\$([A-Za-z_]\w*)""")
_NAME = re.compile(r"""'[^']*'|--.*|history"?\."?\w+|^\s*describe\s+\w+|(\w+)""")


@dataclass(frozen=True)
class Result:
    """The answer to a query."""

    columns: list[str]
    rows: list[tuple[Any, ...]]
    query: str = field(default="", compare=False, repr=False)
    parameters: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    notice: str | None = field(default=None, compare=False, repr=False)
    """Says so if the rows are of a partial run, or not of the latest one."""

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
        runs = "SELECT run_id, status, error FROM {} ORDER BY run_id DESC LIMIT 1"
        self._shown, self._latest = (
            connection.execute(runs.format(source)).fetchone() for source in ("shown_run", "runs")
        )

    @property
    def notice(self) -> str | None:
        """What a reader must know of the run that the views show."""
        if self._shown is None or self._latest is None:
            return None
        said = []
        if self._shown[1] == "partial":
            said.append(
                f"run {self._shown[0]} is partial: results are missing, and corrections for "
                "multiple tests count only those that are here"
            )
        if self._latest != self._shown:
            said.append(
                f"these results are of run {self._shown[0]}, "
                f"since the status of run {self._latest[0]} is {self._latest[1]}"
            )
        return "; ".join(said) or None

    def check_usable(self) -> None:
        if self._shown is None:
            cause = f": {self._latest[2] or self._latest[1]}" if self._latest else ""
            hint = "run the study again; `SELECT status, error FROM runs` lists what happened"
            raise UserError(f"no run in this folder has completed, even in part{cause}", hint)

    def query(self, sql: str, /, **parameters: Any) -> Result:
        """The query names each parameter as `$name`."""
        # A value that was picked from a data frame is NumPy's, which DuckDB does not take.
        parameters = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in parameters.items()}
        if self._shown is None and self._names_a_view(sql):
            self.check_usable()  # or its empty views would pass for findings
        try:
            cursor = self._connection.execute(sql, parameters)
            if cursor is None:
                raise UserError("the query is empty", "try `FROM verdicts`")
            columns = [column[0] for column in cursor.description]
            result = Result(columns, cursor.fetchall(), sql, parameters, self.notice)
            return _in_numeric_order(result) if re.search(r"(?i)\bpivot\b", sql) else result
        except duckdb.Error as error:
            hint = "queries only read; `SHOW TABLES` lists the views, and `DESCRIBE` one's columns"
            raise UserError(str(error).strip(), hint) from None

    def _names_a_view(self, sql: str) -> bool:
        views = self._connection.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal")
        return not {name for (name,) in views.fetchall()}.isdisjoint(_NAME.findall(sql.lower()))


def _in_numeric_order(result: Result) -> Result:
    """DuckDB sorts a pivot's columns as text, which puts layer 11 before layer 2."""
    places = [i for i, name in enumerate(result.columns) if re.fullmatch(r"-?\d{1,18}", name)]
    names = [result.columns[place] for place in places]
    if names != sorted(names):  # then the query has stated an order
        return result
    moved = dict(zip(places, sorted(places, key=lambda i: int(result.columns[i])), strict=True))
    order = [moved.get(place, place) for place in range(len(result.columns))]
    rows = [tuple(row[i] for i in order) for row in result.rows]
    return replace(result, columns=[result.columns[i] for i in order], rows=rows)


def parameters_of(query: str) -> list[str]:
    return list(dict.fromkeys(filter(None, _PARAMETER.findall(query))))


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if value is None or isinstance(value, int | float):
        return "NULL" if value is None else str(value)
    return "'" + str(value).replace("'", "''") + "'"

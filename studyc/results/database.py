"""Writes a run in one transaction, and opens the results for reading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from studyc.errors import UserError, first_line
from studyc.results.queries import Results, Row
from studyc.results.schema import FORMAT_VERSION, create_schema

FILE_NAME = "results.duckdb"
_ROWS_AT_ONCE = 100_000

Rows = tuple[str, Mapping[str, Any], list[Row]]
"""A table's name, labels for those of its columns that they name, and the rows."""


def record_run(folder: Path, run: Row, tables: Iterable[Rows] = ()) -> None:
    with _connect(folder, read_only=False) as connection:
        connection.begin()
        if not _has_tables(connection):
            create_schema(connection)
        [(run_id,)] = connection.sql("SELECT coalesce(max(run_id), 0) + 1 FROM runs").fetchall()
        _insert(connection, "runs", [({"run_id": run_id}, [run])])

        waiting: dict[str, list[tuple[Mapping[str, Any], list[Row]]]] = defaultdict(list)
        counts: dict[str, int] = defaultdict(int)
        for table, labels, rows in tables:
            waiting[table].append(({**labels, "run_id": run_id}, rows))
            counts[table] += len(rows)
            if counts[table] >= _ROWS_AT_ONCE:
                _insert(connection, f"history.{table}", waiting.pop(table))
                counts[table] = 0
        for table, parts in waiting.items():
            _insert(connection, f"history.{table}", parts)
        connection.commit()


@contextmanager
def open_results(folder: Path) -> Iterator[Results]:
    if not (folder / FILE_NAME).is_file():
        hint = "name the folder that `studyc run` wrote, by default runs/NAME"
        raise UserError(f"there is no {FILE_NAME} in {folder}", hint)
    with _connect(folder, read_only=True) as connection:
        yield Results(connection)


@contextmanager
def _connect(folder: Path, *, read_only: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    path = folder / FILE_NAME
    sealed: dict[str, Any] = {"enable_external_access": False, "lock_configuration": True}
    try:
        connection = duckdb.connect(path, read_only, config=sealed if read_only else {})
    except duckdb.Error as error:
        hint = "if a notebook or another program holds it, close that; every step stays cached"
        raise UserError(f"cannot open {path}: {first_line(error)}", hint) from None
    with connection:
        if read_only or _has_tables(connection):
            _check_version(connection, path)
        yield connection


def _has_tables(connection: duckdb.DuckDBPyConnection) -> bool:
    return bool(connection.sql("FROM duckdb_tables()").fetchall())


def _check_version(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    try:
        [(version,)] = connection.sql("SELECT format_version FROM format").fetchall()
    except duckdb.CatalogException:
        raise UserError(f"{path} is no studyc database", "choose another folder") from None
    if version != FORMAT_VERSION:
        message = f"{path} has format {version}, and this studyc reads {FORMAT_VERSION}"
        raise UserError(message, "upgrade studyc")


def _insert(
    connection: duckdb.DuckDBPyConnection,
    table: str,
    parts: list[tuple[Mapping[str, Any], list[Row]]],
) -> None:
    import pyarrow as pa

    schema = pa.table(connection.sql(f"FROM {table} LIMIT 0")).schema
    if strays := {name for _, rows in parts for row in rows for name in row} - set(schema.names):
        raise ValueError(f"{table} has no columns {sorted(strays)}")
    labelled = [{**labels, **row} for labels, rows in parts for row in rows]
    connection.from_arrow(pa.Table.from_pylist(labelled, schema)).insert_into(table)

"""Writes a run in one transaction, and opens the results for reading."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from studyc.errors import UserError, first_line
from studyc.files import replacing, writing_to
from studyc.results.queries import Results, Row
from studyc.results.schema import FORMAT_VERSION, create_schema

FILE_NAME = "results.duckdb"
_STORAGE = "v1.4.0"  # so that a co-author's older DuckDB opens the file
_ROWS_AT_ONCE = 100_000
_HELD = re.compile("set lock|already open|used by another process")
_WRITE_ERRORS = duckdb.IOException, duckdb.TransactionException, duckdb.FatalException

Rows = tuple[str, Mapping[str, Any], list[Row]]
"""A table's name, labels for those of its columns that they name, and the rows."""


class _Held(UserError):
    """Another program has the database open."""


def check_writable(folder: Path) -> None:
    """Refuses, before hours are spent, a file that no run could be added to."""
    if (folder / FILE_NAME).exists():
        with suppress(_Held), _connect(folder, read_only=True):  # it may be closed by then
            pass


def record_run(folder: Path, run: Row, tables: Iterable[Rows] = ()) -> None:
    if not (folder / FILE_NAME).exists():
        _create(folder / FILE_NAME)
    with _connect(folder, read_only=False) as connection, writing_to(folder, *_WRITE_ERRORS):
        connection.begin()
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


def _create(path: Path) -> None:
    """Under another name at first: a file that is cut off in its header could never be opened."""
    with replacing(path) as draft, writing_to(path.parent, *_WRITE_ERRORS):
        with duckdb.connect(
            draft, config={"storage_compatibility_version": _STORAGE}
        ) as connection:
            connection.begin()
            create_schema(connection)
            connection.commit()
            connection.execute("CHECKPOINT")  # closing would pass over a failure
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)  # a deleted database's log


@contextmanager
def _connect(folder: Path, *, read_only: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    path = folder / FILE_NAME
    sealed: dict[str, Any] = {"enable_external_access": False, "lock_configuration": True}
    try:
        connection = duckdb.connect(path, read_only, config=sealed if read_only else {})
    except duckdb.Error as error:
        message = f"cannot open {path}: {first_line(error)}"
        if isinstance(error, duckdb.ConnectionException) or _HELD.search(str(error)):
            hint = "close the notebook or program that holds it; every step stays cached"
            raise _Held(message, hint) from None
        hint = "if it is damaged, move it away: the next run writes a new one from the cache"
        raise UserError(message, hint) from None
    with connection:
        _check_version(connection, path)
        yield connection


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

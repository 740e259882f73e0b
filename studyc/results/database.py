"""Writes a run in one transaction, and opens the results for reading."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from studyc.core.files import write_whole, writing_to
from studyc.core.memo import remembered
from studyc.core.steps import Row
from studyc.errors import UserError
from studyc.results.opening import WRITE_ERRORS, Held, connect, connect_to_read
from studyc.results.queries import Results, literal
from studyc.results.schema import create_schema, scripts, upgrade

FILE_NAME = "results.duckdb"
_STORAGE = "v1.4.0"  # so that a co-author's older DuckDB opens the file
_ROWS_AT_ONCE = 20_000

Rows = tuple[str, Mapping[str, Any], list[Row]]
"""A table's name, labels for those of its columns that they name, and the rows."""


def check_writable(folder: Path) -> None:
    """Refuses, before hours are spent, a file that no run could be added to."""
    _empty_database()  # which fails on a plugin's faulty SQL
    if not (path := folder / FILE_NAME).exists():
        return
    if not os.access(path, os.W_OK):
        raise UserError(f"{path} is read-only", "make it writable, or choose another `--out`")
    with suppress(Held), connect(path, read_only=True):  # it may be closed by then
        pass


def record_run(folder: Path, run: Row, tables: Iterable[Rows] = ()) -> int:
    """Gives its number. A run that names no device keeps that of the run before."""
    if not (path := folder / FILE_NAME).exists():
        _create(path)
    with connect(path, read_only=False) as connection, writing_to(folder, *WRITE_ERRORS):
        upgrade(connection)
        connection.begin()
        before = "SELECT coalesce(max(run_id), 0) + 1, arg_max(device, run_id) FROM runs"
        [(run_id, device)] = connection.sql(before).fetchall()
        _insert(connection, "runs", [({"run_id": run_id, "device": device}, [run])])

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
    return int(run_id)


def add_to_run(folder: Path, run_id: int, table: str, rows: list[Row]) -> None:
    """For what can be known only once the run is recorded."""
    with (
        connect(folder / FILE_NAME, read_only=False) as connection,
        writing_to(folder, *WRITE_ERRORS),
    ):
        _insert(connection, f"history.{table}", [({"run_id": run_id}, rows)])


@contextmanager
def empty_results() -> Iterator[Results]:
    """Of a run that has no rows, on which a query can be tried."""
    with TemporaryDirectory(prefix="studyc-") as folder:
        record_run(Path(folder), {"status": "completed"})
        with open_results(Path(folder)) as results:
            yield results


@contextmanager
def open_results(folder: Path) -> Iterator[Results]:
    if not (folder / FILE_NAME).is_file():
        hint = "name the folder that `studyc run` wrote, by default runs/NAME"
        raise UserError(f"there is no {FILE_NAME} in {folder}", hint)
    with connect_to_read(folder / FILE_NAME) as connection:
        yield Results(connection)


def _create(path: Path) -> None:
    with writing_to(path.parent, *WRITE_ERRORS):
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)  # a deleted database's log
        write_whole(path, _empty_database())


@cache
def _empty_database() -> bytes:
    """Commenting every column takes seconds."""
    return remembered("database", (duckdb.__version__, scripts()), _build_empty_database)


def _build_empty_database() -> bytes:
    with TemporaryDirectory(prefix="studyc-") as folder:
        path = Path(folder, FILE_NAME)
        config = {"storage_compatibility_version": _STORAGE}
        with duckdb.connect(path, config=dict(config)) as connection:
            connection.begin()
            create_schema(connection)
            connection.commit()
            connection.execute("CHECKPOINT")  # closing would pass over a failure
        return path.read_bytes()


def _insert(
    connection: duckdb.DuckDBPyConnection,
    table: str,
    parts: list[tuple[Mapping[str, Any], list[Row]]],
) -> None:
    """As one JSON text. Arrow would import pandas, which takes longer than a small run's rows."""
    columns = connection.sql(f"FROM {table} LIMIT 0")
    types = dict(zip(columns.columns, map(str, columns.types), strict=True))
    if strays := {name for _, rows in parts for row in rows for name in row} - set(types):
        raise ValueError(f"{table} has no columns {sorted(strays)}")
    blank = dict.fromkeys(types)
    labelled = [
        blank | {name: labels[name] for name in labels if name in types} | row
        for labels, rows in parts
        for row in rows
    ]
    text = json.dumps(labelled, default=lambda x: x.item() if hasattr(x, "item") else str(x))
    structure = json.dumps(
        [{name: kind.replace("JSON", "VARCHAR") for name, kind in types.items()}]
    )
    rows = f"SELECT unnest(from_json_strict({literal(text)}, {literal(structure)})) AS entry"
    connection.execute(f"INSERT INTO {table} SELECT entry.* FROM ({rows})")

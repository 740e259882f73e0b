"""Opens a results database. Reading never changes the file, whatever its format."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from studyc.core.files import Stamp, stamp_of, writing_to
from studyc.errors import UserError, first_line
from studyc.results.schema import FORMAT_VERSION, format_of, is_current, upgrade

WRITE_ERRORS = duckdb.IOException, duckdb.TransactionException, duckdb.FatalException

_HELD = re.compile("set lock|already open|used by another process")
_CLOSE_HINT = "close the notebook or program that holds it; every step stays cached"
_COPY = "import shutil, sys; [shutil.copyfile(*pair) for pair in zip(*[iter(sys.argv[1:])] * 2)]"


class Held(UserError):
    """Another program has the database open."""


@contextmanager
def connect(path: Path, *, read_only: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    sealed: dict[str, Any] = {"enable_external_access": False, "lock_configuration": True}
    try:
        connection = duckdb.connect(path, read_only, config=sealed if read_only else {})
    except duckdb.Error as error:
        message = f"cannot open {path}: {first_line(error)}"
        if isinstance(error, duckdb.ConnectionException) or _HELD.search(str(error)):
            raise Held(message, _CLOSE_HINT) from None
        hint = "if it is damaged, move it away: the next run writes a new one from the cache"
        raise UserError(message, hint) from None
    with connection:
        _check_format(connection, path)
        yield connection


@contextmanager
def connect_to_read(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """To the file itself, or to an upgraded copy if it is older than this studyc, or held."""
    with suppress(Held), connect(path, read_only=True) as connection:
        if is_current(connection):
            yield connection
            return
    copy = _upgraded_copy(path.resolve(), stamp_of(_with_log(path)))
    with connect(Path(copy.name, path.name), read_only=True) as connection:
        yield connection


@lru_cache(maxsize=2)
def _upgraded_copy(path: Path, stamp: Stamp) -> TemporaryDirectory[str]:
    copy = TemporaryDirectory(prefix="studyc-")
    pairs = [name for file in _with_log(path) for name in (file, Path(copy.name, file.name))]
    # Closing a file frees all of a process's locks on it, and a notebook's may be among them.
    copied = subprocess.run([sys.executable, "-Ic", _COPY, *pairs], capture_output=True, text=True)
    if copied.returncode:
        cause = copied.stderr.strip().rpartition("\n")[2]
        hint = "close any program that holds it, and see that the temporary folder has room"
        raise UserError(f"cannot copy {path} to read it: {cause}", hint)
    if stamp_of(_with_log(path)) != stamp:
        raise UserError(f"{path} is being written", "try again in a moment")
    with (
        connect(Path(copy.name, path.name), read_only=False) as connection,
        writing_to(Path(copy.name), *WRITE_ERRORS),
    ):
        upgrade(connection)
    return copy


def _with_log(path: Path) -> list[Path]:
    return [file for file in (path, path.with_name(f"{path.name}.wal")) if file.exists()]


def _check_format(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    try:
        version = format_of(connection)
    except duckdb.CatalogException:
        raise UserError(f"{path} is no studyc database", "choose another folder") from None
    if version > FORMAT_VERSION:
        message = f"{path} has format {version}, and this studyc reads up to {FORMAT_VERSION}"
        raise UserError(message, "upgrade studyc")

"""Creates a database from the SQL files here, and brings an older one up to date.

Tables hold results, and change only through the numbered files in `migrations/`. Views, macros and
comments hold none, so they are made again whenever they differ from today's.
"""

import re
from functools import cache
from hashlib import sha256
from importlib.resources import files

from duckdb import DuckDBPyConnection

from studyc.results.comments import Comments, relations_in

_PACKAGE = files(__package__)
_TABLES = ("schema", "strict", "diagnostics", "trained")
_VIEWS = ("views", "trained_views")
_MIGRATIONS = {
    int(file.name.partition("_")[0]): file
    for file in _PACKAGE.joinpath("migrations").iterdir()
    if file.name.endswith(".sql")
}
FORMAT_VERSION = max(_MIGRATIONS)

_SHOWN_ID = """(SELECT coalesce(
    max(run_id) FILTER (status = 'completed'), max(run_id) FILTER (status = 'partial')
) FROM runs)"""
_SHOWN_RUN = f"""
-- The run that the views show: the last completed one, or while there is none the last partial one.
CREATE VIEW shown_run AS
SELECT * FROM runs WHERE run_id = {_SHOWN_ID};
"""
_DEFINITIONS = """
SELECT sql FROM duckdb_views() WHERE NOT internal ORDER BY schema_name, view_name"""


def create_schema(connection: DuckDBPyConnection) -> None:
    connection.execute(_script(_TABLES))
    connection.execute("INSERT INTO format (format_version) VALUES (?)", [FORMAT_VERSION])
    _rebuild_views(connection)


def format_of(connection: DuckDBPyConnection) -> int:
    [(version,)] = connection.sql("SELECT format_version FROM format").fetchall()
    return int(version)


def is_current(connection: DuckDBPyConnection) -> bool:
    if format_of(connection) != FORMAT_VERSION:
        return False
    return connection.sql("SELECT views_digest FROM format").fetchall() == [(_digest(connection),)]


def upgrade(connection: DuckDBPyConnection) -> None:
    """In one transaction, so that a kill leaves the older database as it was."""
    if is_current(connection):
        return
    connection.begin()
    for number in range(format_of(connection) + 1, FORMAT_VERSION + 1):
        connection.execute(_MIGRATIONS[number].read_text(encoding="utf-8"))
    _rebuild_views(connection)
    connection.commit()


def _rebuild_views(connection: DuckDBPyConnection) -> None:
    """Views and macros that a user added under other names stay."""
    comments = Comments(connection)
    for table in relations_in(_script(_TABLES)):
        comments.write(table)
    for script in (_SHOWN_RUN, _views_of_tables(connection), _script(_VIEWS)):
        connection.execute(script.replace("\nCREATE ", "\nCREATE OR REPLACE "))
        for view in relations_in(script):
            comments.write(view)
    stamp = "UPDATE format SET format_version = ?, views_digest = ?"
    connection.execute(stamp, [FORMAT_VERSION, _digest(connection)])


def _views_of_tables(connection: DuckDBPyConnection) -> str:
    """For each table of the history, its rows of the shown run, with their keys spelled out."""
    script = ""
    for table in relations_in(_script(_TABLES)):
        schema, _, name = table.name.rpartition(".")
        if schema != "history":
            continue
        columns, source = connection.table(table.name).columns, table.name
        for key, keyed in (("trained_probe", "history.trained_probes"), ("cell", "history.cells")):
            if key in columns and table.name != keyed:
                source = f"({keyed} JOIN {source} USING (run_id, {key}))"
                columns += connection.table(keyed).columns
        script += (
            f"-- {table.about}\nCREATE VIEW main.{name} AS SELECT * EXCLUDE (run_id) "
            f"FROM {source} WHERE run_id = {_SHOWN_ID};\n"
        )
    return script


def _digest(connection: DuckDBPyConnection) -> str:
    """Of what the views are made from, and of what stands in the database."""
    # DuckDB prints a stored view with other quotes, and some of its names in another order.
    views = connection.sql(_DEFINITIONS).fetchall()
    standing = [word for (sql,) in views for word in sorted(re.findall(r"\w+", sql))]
    return sha256("".join([_SHOWN_RUN, _script(_TABLES + _VIEWS), *standing]).encode()).hexdigest()


@cache
def _script(names: tuple[str, ...]) -> str:
    return "\n".join(_PACKAGE.joinpath(f"{name}.sql").read_text(encoding="utf-8") for name in names)

"""Creates a database from the SQL files here, with a comment on everything."""

import re
from collections.abc import Iterator
from importlib.resources import files

from duckdb import DuckDBPyConnection

from studyc.results.queries import literal

FORMAT_VERSION = 1

_SCRIPTS = ("schema", "strict", "diagnostics", "trained", "views", "trained_views")
_OBJECT = re.compile(r"((?:^-- .*\n)+)CREATE (TABLE|VIEW) ([\w.]+)((?s:.*?));$", re.MULTILINE)
_COMMENTED = {
    "TABLE": re.compile(r"^ +(\w+) .* -- (.+)$", re.MULTILINE),
    "VIEW": re.compile(r"(\w+),? -- (.+)$", re.MULTILINE),
}
_LAST_RUN = "(SELECT max(run_id) FROM runs WHERE status = 'completed')"


def create_schema(connection: DuckDBPyConnection) -> None:
    glossary: dict[str, str] = {}

    def comment(kind: str, name: str, about: str, own: dict[str, str]) -> Iterator[str]:
        glossary.update(own | glossary)
        yield f"COMMENT ON {kind} {name} IS {literal(about)}"
        for column in connection.sql(f"FROM {name}").columns:
            yield f'COMMENT ON COLUMN {name}."{column}" IS {literal((glossary | own)[column])}'

    for file in _SCRIPTS:
        script = files(__package__).joinpath(f"{file}.sql").read_text(encoding="utf-8")
        connection.execute(script)
        for header, kind, name, body in _OBJECT.findall(script):
            about = " ".join(line.removeprefix("-- ") for line in header.splitlines())
            own = dict(_COMMENTED[kind].findall(body))
            connection.execute(";".join(comment(kind, name, about, own)))
            if name.startswith("history."):
                view = name.removeprefix("history.")
                connection.execute(f"CREATE VIEW main.{view} AS {_latest(connection, name)}")
                connection.execute(";".join(comment("VIEW", f"main.{view}", about, own)))
    connection.execute("INSERT INTO format VALUES (?)", [FORMAT_VERSION])


def _latest(connection: DuckDBPyConnection, table: str) -> str:
    columns, source = connection.sql(f"FROM {table}").columns, table
    for key, keyed in (("trained_probe", "history.trained_probes"), ("cell", "history.cells")):
        if key in columns and table != keyed:
            source = f"({keyed} JOIN {source} USING (run_id, {key}))"
            columns += connection.sql(f"FROM {keyed}").columns
    return f"SELECT * EXCLUDE (run_id) FROM {source} WHERE run_id = {_LAST_RUN}"

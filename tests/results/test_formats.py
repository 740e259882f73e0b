"""A database that an earlier studyc wrote, stored by `store.py`."""

import lzma
from pathlib import Path

import pytest

import studyc
from studyc.results.database import record_run
from studyc.results.schema import FORMAT_VERSION
from tests.support import all_tables, built_study


def unpacked(version, folder):
    stored = Path(__file__).with_name(f"format-{version}.duckdb.xz")
    (folder / "results.duckdb").write_bytes(lzma.decompress(stored.read_bytes()))
    return folder


@pytest.fixture
def first(tmp_path):
    return unpacked(1, tmp_path)


def test_format_1_opens_whole(first):
    query = "SELECT shape, ownership, causally_active FROM verdicts WHERE concept = 'u'"
    assert studyc.sql(first, query).rows == [("circle", "inherited", True)]
    empty = {name for name, rows in all_tables(first).items() if not rows}
    assert empty == {"predictions", "truncations", "warnings"}
    assert "inherited" in studyc.report(first).read_text("utf-8")


def test_a_run_is_added_to_format_1_and_its_history_stays(first, built_model):
    history = "FROM history.verdicts WHERE run_id = 1 ORDER BY ALL"
    before = studyc.sql(first, history)
    studyc.run(built_study(built_model), out=first)
    assert studyc.sql(first, "SELECT concept FROM verdicts ORDER BY 1").rows == [("u",), ("v",)]
    assert studyc.sql(first, history) == before


def test_the_schema_changes_only_with_the_format(tmp_path):
    """If this fails, raise `FORMAT_VERSION`, migrate the older ones, and store the new one."""
    record_run(tmp_path / "new", {"status": "completed"})
    columns = """
        SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns()
        WHERE NOT internal ORDER BY schema_name, table_name, column_index"""
    stored = unpacked(FORMAT_VERSION, tmp_path)
    assert studyc.sql(tmp_path / "new", columns) == studyc.sql(stored, columns)

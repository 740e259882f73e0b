"""A database that an earlier studyc wrote, stored by `store.py`."""

import lzma
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest

import studyc
from studyc.results.database import open_results, record_run
from studyc.results.schema import FORMAT_VERSION
from tests.reporting.test_report import findings, text_of
from tests.support.running import all_tables, run_study
from tests.support.studies import built_study

pytestmark = pytest.mark.slow

RELEASED = [1, 7]
SCHEMA = """
SELECT schema_name, table_name, column_name, data_type, comment FROM duckdb_columns()
WHERE NOT internal ORDER BY schema_name, table_name, column_index"""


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
    later = {f"strict_{name}" for name in ("decodability", "order", "harmonics", "centroids")}
    later |= {"concept_splits", "lens", "lens_tokens", "components", "coordinates", "parses"}
    later |= {"intervention_effects", "gradient_checks", "example_effects", "example_values"}
    later |= {"effect_controls", "audits", "generations", "subspace_angles", "interchanges"}
    later |= {"erasures", "erasure_effects", "autoencoders", "feature_sets", "features"}
    later |= {"example_tokens", "outputs", "alarm_rates", "roc_curves", "token_scores"}
    later |= {"top_examples", "activity", "steered_tokens", "chosen_sites", "lens_grid"}
    later |= {"attention_patterns", "attention_scores", "circuit_searches", "circuits", "edges"}
    later |= {"variants", "robustness", "robust_sites", "expectations"}
    later |= {"similarities", "model_transfers"}
    assert empty == {
        "counterfactuals",
        "predictions",
        "truncations",
        "warnings",
        "confusions",
        "score_differences",
        *later,
    }
    assert "inherited" in studyc.report(first).read_text("utf-8")


@pytest.mark.parametrize("version", [7, FORMAT_VERSION])
def test_no_view_calls_if_which_duckdb_2_stores_in_a_way_that_older_clients_reject(
    version, tmp_path
):
    views = studyc.sql(
        unpacked(version, tmp_path), "SELECT view_name, sql FROM duckdb_views()"
    ).rows
    assert len(views) > 50
    assert not [name for name, sql in views if re.search(r'(?i)\bif"?\(', sql)]


def test_a_run_is_added_to_format_1_and_its_history_stays(first, built_model):
    history = "FROM history.verdicts WHERE run_id = 1 ORDER BY ALL"
    before = studyc.sql(first, history)
    run_study(built_study(built_model), out=first)
    assert studyc.sql(first, "SELECT concept FROM verdicts ORDER BY 1").rows == [("u",), ("v",)]
    assert studyc.sql(first, history) == before


@pytest.mark.parametrize("version", [*RELEASED, FORMAT_VERSION])
def test_each_format_keeps_every_row_and_gains_todays_schema(version, tmp_path):
    """If this fails, add a file to `migrations`, and store the new format with `store.py`."""
    file = unpacked(version, tmp_path) / "results.duckdb"
    content = file.read_bytes()
    with duckdb.connect(file, read_only=True) as old:
        names = old.sql("SELECT schema_name || '.' || table_name FROM duckdb_tables()").fetchall()
        tables = {name: old.sql(f"FROM {name} ORDER BY ALL") for (name,) in names}
        tables = {name: (rows.columns, rows.fetchall()) for name, rows in tables.items()}
    del tables["main.format"]
    record_run(tmp_path / "new", {"status": "completed"})

    def check():
        assert studyc.sql(tmp_path, SCHEMA) == studyc.sql(tmp_path / "new", SCHEMA)
        with open_results(tmp_path) as results:
            for name, (columns, rows) in tables.items():
                listed = ", ".join(f'"{column}"' for column in columns)
                query = f"SELECT {listed} FROM {name} WHERE run_id = 1 ORDER BY ALL"
                assert results.query(query).rows == rows

    check()
    assert file.read_bytes() == content, "reading changes nothing"
    record_run(tmp_path, {"status": "failed"})
    with duckdb.connect(file, read_only=True) as upgraded:
        assert upgraded.sql("SELECT format_version FROM format").fetchall() == [(FORMAT_VERSION,)]
    check()


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_format_has_findings_without_a_gap_that_say_to_run_again(version, tmp_path):
    rows = list(studyc.sql(unpacked(version, tmp_path), "FROM findings").records())
    assert {"centroid", "linear", "tpr", "edit"} <= {row["type"] for row in rows}
    assert len({row["finding"] for row in rows}) == len(rows)
    assert all("run the study again" in row["caution"] for row in rows if row["verdict"])
    assert "no" not in {row["verdict"] for row in rows}
    page = studyc.report(tmp_path).read_text("utf-8")
    methods = text_of(re.search(r'(?s)<p id="methods-text">(.*?)</p>', page)[1])
    assert "run the study again" in findings(tmp_path)
    assert not re.search(r"\b(None|nan)\b|–[ )]", findings(tmp_path) + methods)


def test_views_are_rebuilt_and_a_users_own_stay(planted_run, tmp_path):
    with duckdb.connect(shutil.copy(planted_run / "results.duckdb", tmp_path)) as connection:
        connection.execute("CREATE OR REPLACE VIEW funnel AS SELECT 0 AS n_cells")
        connection.execute("CREATE VIEW mine AS SELECT count(*) FROM verdicts")
    for _ in range(2):
        assert studyc.sql(tmp_path, "FROM funnel") == studyc.sql(planted_run, "FROM funnel")
        assert studyc.sql(tmp_path, "FROM mine").rows == [(20,)]
        record_run(tmp_path, {"status": "failed"})


def test_a_current_database_is_read_in_place(planted_run):
    [(path,)] = studyc.sql(
        planted_run, "SELECT path FROM duckdb_databases() WHERE NOT internal"
    ).rows
    assert Path(path) == planted_run / "results.duckdb"


def test_a_migration_that_fails_leaves_the_database_as_it_was(first, monkeypatch):
    def fail(connection):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("studyc.results.schema._rebuild_views", fail)
        with pytest.raises(KeyboardInterrupt):
            record_run(first, {"status": "failed"})
    with duckdb.connect(first / "results.duckdb", read_only=True) as connection:
        assert connection.sql("FROM format").fetchall() == [(1,)]


@contextmanager
def in_a_notebook(file):
    code = f"import duckdb; held = duckdb.connect({str(file)!r}); print(flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as notebook:
        notebook.stdout.readline()
        yield


@contextmanager
def in_this_process(file):
    with duckdb.connect(file):
        yield
        intruder = [sys.executable, "-c", f"import duckdb; duckdb.connect({str(file)!r})"]
        assert b"lock" in subprocess.run(intruder, capture_output=True).stderr


@contextmanager
def read_only(file):
    file.chmod(0o444)
    yield


@pytest.mark.parametrize("state", [in_a_notebook, in_this_process, read_only])
def test_a_held_or_read_only_database_answers(first, state):
    with state(first / "results.duckdb"):
        assert studyc.sql(first, "SELECT n_clashing FROM verdicts LIMIT 1").rows == [(None,)]
        assert studyc.report(first, out=first / "elsewhere") == first / "elsewhere/index.html"

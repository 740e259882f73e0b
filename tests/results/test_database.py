import shutil

import duckdb
import numpy as np
import pytest

import studyc
from studyc.results.database import record_run
from studyc.spec.composing import thresholds_model

pytestmark = pytest.mark.slow


def test_everything_has_a_comment(planted_run):
    for kind in ("tables", "views", "columns"):
        query = f"SELECT count(*), count(comment) FROM duckdb_{kind}() WHERE NOT internal"
        [(total, commented)] = studyc.sql(planted_run, query).rows
        assert total == commented > 20


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM runs",
        "COPY verdicts TO 'out.csv'",
        "FROM read_text('secret')",
        "SET enable_external_access = true",
        "FROM nothing",
        "",
    ],
)
def test_a_query_can_only_read_the_database(planted_run, tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_text("x")
    with pytest.raises(studyc.UserError):
        studyc.sql(planted_run, query)
    assert [path.name for path in tmp_path.iterdir()] == ["secret"]


def test_a_newer_format_is_refused_by_name(planted_run, tmp_path):
    with duckdb.connect(shutil.copy(planted_run / "results.duckdb", tmp_path)) as connection:
        connection.execute("UPDATE format SET format_version = 99")
    with pytest.raises(studyc.UserError, match="format 99"):
        studyc.sql(tmp_path, "FROM verdicts")


def test_views_show_the_last_completed_run_and_a_failed_load_leaves_no_trace(planted_run, tmp_path):
    shutil.copy(planted_run / "results.duckdb", tmp_path)
    record_run(tmp_path, {"status": "failed"})
    with pytest.raises(ValueError, match="no columns"):
        record_run(tmp_path, {"status": "completed"}, [("cells", {}, [{"stray": 1}])])
    assert studyc.sql(tmp_path, "SELECT status FROM runs").rows == [("completed",), ("failed",)]
    assert studyc.sql(tmp_path, "SELECT count(*) FROM verdicts").rows == [(20,)]


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    """Random verdicts of 30 concepts at 4 layers, as a database and as arrays."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("invented")
    by_probe = -rng.gamma(2, 5, size=(30, 1)) * rng.random((30, 4))
    by_manifold, owned = by_probe * rng.random((30, 1)), rng.random((30, 4)) < rng.random((30, 1))
    cells, verdicts = [], []
    for cell, (c, layer) in enumerate(np.ndindex(31, 4)):
        key = {"model": "m", "task": "t", "probe": "p", "setting": "raw"}
        cells.append(key | {"cell": cell, "concept": f"c{c}", "layer": layer})
        if c == 30:  # ablated, but outside the population with an ownership verdict
            verdict = {"accuracy_change_probe": -99.0, "accuracy_change_manifold": 0.0}
        else:
            verdict = {
                "ownership": "owned" if owned[c, layer] else "inherited",
                "accuracy_change_probe": by_probe[c, layer],
                "accuracy_change_manifold": by_manifold[c, layer],
            }
        verdicts.append(verdict | {"cell": cell, "causally_active": c % 2 == 0})
    tables = {
        "cells": cells,
        "verdicts": verdicts,
        "concepts": [
            {"task": "t", "concept": f"c{c}", "tags": ["core"] * (c < 3)} for c in range(31)
        ],
        "thresholds": [
            {"task": "t", "threshold": k, "value": str(v)}
            for k, v in thresholds_model()()
            if isinstance(v, int | float)
        ],
    }
    run = {"status": "completed", "study": '{"seed": 0}'}
    record_run(folder, run, [(name, {}, rows) for name, rows in tables.items()])
    return folder, by_probe, by_manifold, owned


def test_retention_is_a_ratio_of_means_over_cells_with_an_ownership_verdict(invented):
    folder, by_probe, by_manifold, owned = invented
    expected = pytest.approx((by_manifold.mean() / by_probe.mean(), owned.mean()))
    for view in ("summary", "by_setting"):
        rows = studyc.sql(folder, f"SELECT retention, owned_share FROM {view}").rows
        assert rows == [expected, expected]  # its one group, and the total
    core = studyc.sql(folder, "SELECT change_probe FROM by_layer").rows
    np.testing.assert_allclose(np.ravel(core), by_probe[:3].mean(axis=0))
    assert studyc.sql(folder, "SELECT retention_of(1, 0.1)").rows == [(None,)]


def test_intervals_resample_whole_concepts(invented):
    folder, by_probe, by_manifold, owned = invented
    picks = np.random.default_rng(1).integers(30, size=(20_000, 30))
    expected = {
        "retention": by_manifold[picks].mean(axis=(1, 2)) / by_probe[picks].mean(axis=(1, 2)),
        "owned_share": owned[picks].mean(axis=(1, 2)),
        "active_share": (picks % 2 == 0).mean(axis=1),
    }
    found = studyc.sql(folder, "FROM intervals").records()
    assert [row["n_resamples"] for row in found] == [2000] * 3
    for row in found:
        ends = np.percentile(expected[row["statistic"]], [2.5, 97.5])
        assert (row["low"], row["high"]) == pytest.approx(
            ends, abs=0.035 if "active" in row["statistic"] else 0.012
        )


def test_populations_add_up(planted_run):
    raw, norm, pooled = studyc.sql(planted_run, "FROM by_setting").records()
    assert raw["n_cells"] + norm["n_cells"] == pooled["n_cells"]
    for row in (raw, norm, pooled):
        parts = ("n_under_floor", "n_untestable", "n_not_decodable", "n_decodable")
        assert sum(row[part] for part in parts) == row["n_cells"]
        assert row["n_exact"] + row["n_family"] + row["n_tier_b"] == row["n_ownership"] > 0


def test_a_view_passes_on_the_comment_of_the_column_that_it_reads(planted_run):
    query = "SELECT comment FROM duckdb_columns() WHERE table_name = $table AND column_name = $name"
    for view, table, name in [
        ("trained_summary", "scores", "accuracy"),
        ("tagged_verdicts", "verdicts", "n_values"),
    ]:
        passed, own = (studyc.sql(planted_run, query, table=t, name=name) for t in (view, table))
        assert passed.rows[0] == own.rows[0]

"""Studies in which something is there, and what their findings lead with."""

import re
import shutil
from pathlib import Path

import duckdb
import pytest

import studyc
from studyc.interventions.steps.headlines import Tried, headline_rows
from studyc.stats.verdicts import Evidence, judge
from tests.analyses.trained.test_scores import records
from tests.reporting.test_report import findings, text_of
from tests.support.running import changed, run_study, write_study

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/subspaces.md"


@pytest.fixture(scope="module")
def number(tmp_path_factory):
    """The study at the top of the manual's page, whose test has five nouns."""
    folder = tmp_path_factory.mktemp("number")
    text = re.search(r"(?s)```yaml\n(.*?)```", PAGE.read_text("utf-8"))[1]
    study = studyc.load(write_study(folder, text))
    del study["interventions"]["push"]
    return run_study(changed(study, "probes.search.steps", 10), out=folder).folder


@pytest.mark.hub
def test_a_probe_that_is_nearly_always_right_gets_a_yes(number):
    [means] = records(number, "FROM findings WHERE analysis = 'means' AND claim = 'decodable'")
    assert (means["verdict"], means["estimate"] > 0.95, means["n_units"]) == ("yes", True, 5)
    lows = studyc.sql(number, "SELECT accuracy_low FROM scores ORDER BY accuracy").rows
    assert lows == sorted(lows)


@pytest.mark.hub
def test_the_comparison_of_methods_shows_illusions_and_control_tasks(number):
    [search] = records(number, "FROM method_comparison WHERE subspace = 'search'")
    layer = f"layer = {search['best_layer']}"
    [control] = records(number, f"FROM interchanges WHERE control AND {layer}")
    [audit] = records(number, f"FROM audits WHERE probe = 'search' AND {layer}")
    assert abs(search["best_control_task"]) == pytest.approx(control["log_odds"])
    assert search["best_illusory"] == audit["illusory"]
    page = text_of(studyc.report(number).read_text("utf-8")).lower()
    header = page.partition("mean over layers")[2][:200]
    assert "its control task" in header
    assert ("may be an illusion" in header) == bool(
        records(number, "FROM method_comparison WHERE best_illusory IS NOT NULL")
    )


@pytest.mark.hub
def test_a_sweep_leads_with_what_a_researcher_would_report(tmp_path):
    names = ["John Mary", "David Sarah", "Paul Anna", "Mark Lisa", "James Emma", "Peter Laura"]
    names += ["Tom Kate", "Mike Susan", "Bob Alice", "Steve Jane"]
    task = {"examples": {"grid": {"pair": names, "is_woman": [0, 1]}}, "unit": "pair"}
    task["examples"]["columns"] = {"name": "pair.split()[is_woman]"}
    task |= {"prompt": "Everyone says that {name} is late, isn't", "keep": "all"}
    task |= {"answer": "['he', 'she'][is_woman]", "foil": "['she', 'he'][is_woman]"}
    task["counterfactuals"] = {"other": {"set": {"is_woman": "1 - is_woman"}}}
    patch = {"type": "patch", "from": "other"}
    nodes = patch | {"sites": ["heads", "mlp"], "at": "all", "method": "gradient"}
    study = {"studyc": 1, "name": "pronouns", "tasks": {"t": task}}
    study["models"] = {"m": {"source": "distilbert/distilgpt2", "layers": "all", "bos": True}}
    study["interventions"] = {"nodes": nodes, "stream": patch}
    nodes, stream = records(
        run_study(study, out=tmp_path).folder, "FROM findings ORDER BY analysis"
    )

    [largest] = records(tmp_path, "FROM gradient_checks ORDER BY abs(exact) DESC LIMIT 1")
    assert abs(largest["estimate"]) < abs(largest["exact"]) / 2
    assert (nodes["layer"], nodes["site"]) == (largest["layer"], largest["site"])
    assert nodes["estimate"] == pytest.approx(largest["exact"])

    # At the last token, the last layer holds the whole swap by construction.
    assert (stream["verdict"], stream["layer"] < 5) == ("yes", True)
    assert "100.0% of what swapping" not in findings(tmp_path)


def tried(layer, effect, reach, significant):
    row = {"layer": layer, "effect": effect, "significant": significant, "n_units": 20}
    row |= {"effect_low": effect - reach, "effect_high": effect + reach, "probe": None}
    row |= {"measure": "logit_difference", "method": "exact", "position": "last", "caution": None}
    return Tried(row, str(layer), False, False, False, lambda _: ())


def test_a_large_effect_that_is_not_significant_keeps_a_sweep_from_a_no():
    def verdict(*sweep):
        rows = headline_rows(sweep, has_controls=False)
        return judge([Evidence.of_row(row["evidence"]) for row in rows]).verdict

    small, large = tried(0, 0.01, 0.05, False), tried(1, 2, 3, False)
    assert (verdict(small), verdict(small, large)) == ("no", "inconclusive")


def test_a_larger_effect_that_is_not_significant_is_mentioned_and_listed(patching_run, tmp_path):
    shutil.copy(patching_run / "results.duckdb", tmp_path)
    with duckdb.connect(tmp_path / "results.duckdb") as connection:
        connection.execute("""
            UPDATE history.intervention_effects SET effect = 77, significant = false
            WHERE intervention = 'mean'
            AND layer <> (SELECT layer FROM findings WHERE analysis = 'mean')
        """)
    assert re.search(r"the effect is 77\b[^.]*(\.\d[^.]*)*not significant", findings(tmp_path))

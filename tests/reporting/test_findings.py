"""Sentences that one figure alone would get wrong."""

import numpy as np
import pytest

from studyc.reporting.findings import findings_of
from studyc.results.database import open_results
from tests.steps.test_scores import study_of
from tests.steps.test_subspaces import circles_study
from tests.support import changed, circle, orthonormal, run_study

pytestmark = pytest.mark.slow

CENTROID = {"p": {"type": "centroid", "diagnostics": False}}


def found_by(study, folder):
    with open_results(run_study(study, out=folder).folder) as results:
        return findings_of(results)


def test_a_transfer_does_not_pass_just_because_trainings_commonest_value_is_rare(tmp_path):
    rng, y = np.random.default_rng(0), (np.arange(400) % 5 == 0).astype(int)
    probes = {"p": {"type": "linear", "fit": "mean_difference", "tasks": "t", "test_on": "lot"}}
    x, other = 4 * y[:, None] + rng.normal(size=(2, 400, 3))
    study = study_of(tmp_path, [x], {"y": y}, {"y": {}}, probes)
    np.savez(tmp_path / "lot.npz", **{"0": other})
    rows = [{"y": int(lot)} for lot in rng.random(400) < 0.95]
    study["tasks"]["lot"] = study["tasks"]["t"] | {"examples": {"rows": rows}}
    files = {"t": str(tmp_path / "x.npz"), "lot": str(tmp_path / "lot.npz")}
    [finding] = found_by(changed(study, "models.m.activations", files), tmp_path)
    assert finding.answer.endswith("That is not shown to carry over to lot.")
    assert "Its AUROC" in finding.evidence[-1]


def test_a_circle_of_two_turns_is_given_its_period_and_called_no_ring(tmp_path):
    rng, a = np.random.default_rng(0), np.repeat(np.arange(25), 3)
    x = circle(a, 12) @ orthonormal(rng, 16, 2).T + 0.2 * rng.normal(size=(75, 16))
    [finding] = found_by(study_of(tmp_path, [x], {"a": a}, {"a": {}}, CENTROID), tmp_path)
    assert finding.evidence[1].startswith("The circle holds")
    assert "the period 12" in finding.evidence[1]


def test_labels_by_lot_that_pass_at_one_of_many_layers_are_not_bold(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"c{n}": rng.choice(["a", "b"], 60) for n in range(20)}
    probes = {"p": CENTROID["p"] | {"claims": "decodability"}}
    layers = rng.normal(size=(30, 60, 8))
    study = study_of(tmp_path, layers, columns, {name: {} for name in columns}, probes)
    read = [each for each in found_by(study, tmp_path)[1:] if "can be read" in each.answer]
    assert any(each.outcome == "unclear" and "by chance" in each.caution for each in read)
    assert sum(each.outcome == "yes" for each in read) <= 2  # 1 is expected, at 5% of 20


def test_a_divergence_has_no_direction_and_one_unit_gives_no_test(built_model, tmp_path):
    swap = {"type": "patch", "from": "other", "measure": "kl"}
    study = circles_study(built_model, interventions={"swap": swap})
    [divergence] = found_by(study, tmp_path)
    assert (divergence.outcome, "direction" in divergence.answer) == ("yes", False)
    study["tasks"]["read"] |= {"unit": "n", "concepts": {}}
    [alone] = found_by(changed(study, "tasks.read.examples.where", "n == 0"), tmp_path)
    assert (alone.outcome, "could not be tested" in alone.answer) == ("unclear", True)

"""Studies that tempt a yes where there is nothing."""

import numpy as np
import pytest

import studyc
from benchmarks.words import OPENINGS, WORDS
from tests.analyses.trained.test_scores import records, study_of
from tests.support.models import byte_tokenizer, save_model, tiny_model
from tests.support.planted import orthonormal, save_autoencoder
from tests.support.running import changed, run_study
from tests.support.studies import built_study

pytestmark = pytest.mark.slow

MEANS = {"type": "linear", "fit": "mean_difference"}
CENTROID = {"type": "centroid", "diagnostics": False}


def findings(study, folder, where="true"):
    return records(run_study(study, out=folder).folder, f"FROM findings WHERE {where}")


def of_text(model, rows, probes, **task):
    task = {"examples": {"rows": rows}, "prompt": "{text}"} | task
    study = {"studyc": 1, "name": "text", "models": {"m": model}, "tasks": {"t": task}}
    return study | {"probes": probes}


@pytest.mark.hub
def test_a_coin_flip_is_not_found_among_the_examples_that_a_model_gets_right(tmp_path):
    """Among those, the label is the model's own preference."""
    rng = np.random.default_rng(0)
    nouns = [noun + "s" * plural for noun in WORDS["nouns"] for plural in (0, 1)]
    rows = [{"text": f"The {noun}", "coin": int(rng.integers(2))} for noun in nouns]
    model = {"source": "EleutherAI/pythia-70m", "layers": [4], "dtype": "float32", "bos": True}
    probes = {"linear": {"type": "linear"}, "centroid": CENTROID, "eraser": {"type": "leace"}}
    answers = {"answer": "['is', 'are'][coin]", "foil": "['are', 'is'][coin]"}
    study = of_text(model, rows, probes, concepts={"coin": None}, **answers)
    study["interventions"] = {"push": {"type": "steer", "toward": 1}}
    study["thresholds"] = {"ablation_examples": 16, "permutations": 100}
    found = findings(study, tmp_path, "verdict IS NOT NULL")
    assert {row["analysis"] for row in found} == {*probes, "push"}
    assert "yes" not in {row["verdict"] for row in found}
    assert records(tmp_path, "FROM scores")[0]["accuracy"] > 0.9
    page = studyc.report(tmp_path).read_text("utf-8")
    assert page.index("no sign that the model can do this task") < page.index("is decodable")


def test_a_shape_that_only_the_kept_examples_have_is_no_finding(built_model, tmp_path):
    """The model is right only where `u` follows `step`, which so gains the circle of `u`."""
    study = built_study(built_model) | {"probes": {"p": CENTROID | {"claims": "shape"}}}
    study["tasks"]["read"] |= {
        "answer": "'a' + str(u if u == step else (u + 1) % 10)",
        "concepts": {"step": {"value": "3 * v % 10", "unit": "none"}},
    }
    [shape] = findings(study, tmp_path, "claim = 'shape'")
    assert (shape["verdict"], "`keep` dropped" in shape["reason"]) == ("inconclusive", True)
    [kept] = records(tmp_path, "FROM verdicts")
    [unselected] = findings(changed(study, "tasks.read.keep", "all"), tmp_path, "claim = 'shape'")
    [whole] = records(tmp_path, "FROM verdicts")
    assert (kept["strict_shape"], whole["strict_shape"]) == ("torus", "circle")
    assert unselected["verdict"] == "yes"


def test_the_best_of_many_autoencoders_finds_no_random_labels(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "sae").mkdir()
    for layer in range(12):
        hook = f"blocks.{layer}.hook_resid_post"
        save_autoencoder(tmp_path / f"sae/{layer}", orthonormal(rng, 16, 16), hook_point=hook)
    columns = {f"c{n}": rng.permutation(200) % 2 for n in range(20)}
    probes = {"p": {"type": "sae", "source": str(tmp_path / "sae")}}
    layers = rng.normal(size=(12, 200, 16))
    study = study_of(tmp_path, layers, columns, dict.fromkeys(columns), probes, unit="none")
    found = findings(study, tmp_path, "claim = 'decodable'")
    assert [row["n_tried"] for row in found] == [12] * 20
    assert min(row["baseline"] for row in found) >= 0.5
    assert sum(row["verdict"] == "yes" for row in found) <= 1


def test_a_shape_at_one_of_many_layers_of_noise_is_no_finding(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"c{n}": rng.permutation(70) % 7 for n in range(20)}
    probes = {"p": CENTROID | {"claims": "shape"}}
    layers = rng.normal(size=(24, 70, 8))
    study = study_of(tmp_path, layers, columns, dict.fromkeys(columns), probes, unit="none")
    found = findings(study, tmp_path, "verdict = 'yes'")
    assert records(tmp_path, "FROM verdicts WHERE strict_decodable"), "some pass taken alone"
    assert len({row["concept"] for row in found}) <= 1


def test_a_test_of_one_class_is_inconclusive(tmp_path):
    x, index = np.random.default_rng(0).normal(size=(200, 8)), np.arange(200)
    columns = {"y": index < 10, "part": np.where(index < 150, "train", "test")}
    study = study_of(tmp_path, [x], columns, {"y": None}, {"p": {"type": "linear"}})
    [finding] = findings(changed(study, "tasks.t.split", {"given": "part"}), tmp_path)
    assert (finding["verdict"], "one value" in finding["reason"]) == ("inconclusive", True)


@pytest.mark.parametrize("n_new", [0, 60])
def test_copies_of_training_rows_do_not_count(tmp_path, n_new):
    rng, rows = np.random.default_rng(0), np.r_[np.arange(100 + n_new), np.arange(100)]
    x, y = rng.normal(size=(160, 256)), rng.integers(2, size=160)
    columns = {"y": y[rows], "part": np.where(np.arange(len(rows)) < 100, "train", "test")}
    probes = {"means": MEANS, "linear": {"type": "linear"}, "mlp": {"type": "mlp"}}
    probes["logistic"] = {"type": "linear", "fit": "logistic"}
    study = study_of(tmp_path, [x[rows]], columns, {"y": None}, probes, split={"given": "part"})
    found = findings(study, tmp_path)
    assert [row["n_units"] for row in found] == [n_new or None] * 4
    assert {row["verdict"] for row in found} <= {"inconclusive", *["no"] * n_new}
    assert min(row["accuracy"] for row in records(tmp_path, "FROM scores")) > 0.55


@pytest.mark.parametrize("strength", [0, 8])
def test_a_transfer_is_judged_on_the_units_that_training_has_not_seen(tmp_path, strength):
    """No `unit` is stated. Both tasks have a column that names the city."""
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = rng.normal(size=(200, 256)) + strength * np.outer(y, np.eye(256)[0])
    columns = {"city": [f"city{n}" for n in range(200)], "y": y}
    probes = {"p": MEANS | {"tasks": "t", "test_on": "other"}}
    study = study_of(tmp_path, [x], columns, {"y": None}, probes)
    np.savez(tmp_path / "other.npz", **{"0": x + 0.3 * rng.normal(size=x.shape)})
    study["tasks"]["other"] = study["tasks"]["t"]
    files = {"t": str(tmp_path / "x.npz"), "other": str(tmp_path / "other.npz")}
    study = changed(study, "models.m.activations", files)
    [transfer] = findings(study, tmp_path, "claim = 'transfers'")
    [own, other] = records(tmp_path, "FROM scores ORDER BY test_task <> task")
    assert other["accuracy"] > 0.75
    assert (transfer["verdict"] == "yes", transfer["n_units"]) == (strength > 0, own["n_test"])
    assert (transfer["estimate"] > 0.75, "seen in training" in transfer["caution"]) == (
        strength > 0,
        True,
    )


def test_a_search_in_an_untrained_model_does_no_better_than_its_control_tasks(tmp_path):
    model = save_model(tmp_path / "model", tiny_model("gpt2"), byte_tokenizer())
    rows = [{"a": a, "b": b} for a in "abcdefghijklmnopqrst" for b in (0, 1)]
    task = {"prompt": "{b}{a}", "answer": "'xy'[b]", "foil": "'yx'[b]", "keep": "all", "unit": "a"}
    task |= {"split": {"test": 0.5}, "counterfactuals": {"flip": {"set": {"b": "1 - b"}}}}
    source = {"source": str(model), "untrained": True, "layers": [2]}
    study = of_text(source, rows, {"p": {"type": "das", "from": "flip", "steps": 40}}, **task)
    found = [findings(study | {"seed": seed}, tmp_path)[0] for seed in range(5)]
    assert sum(row["low"] > 0 for row in found) >= 3, "the search itself succeeds"
    assert "yes" not in [row["verdict"] for row in found]


@pytest.mark.hub
def test_a_label_that_is_in_the_text_is_decodable_but_does_not_beat_the_text(tmp_path):
    rng, nouns = np.random.default_rng(0), WORDS["nouns"][:30]
    halves = dict(zip(nouns, rng.permutation(30) % 2, strict=True))
    rows = [
        {"text": f"{opening} {noun}{end}", "word": int(halves[noun]), "long": len(opening) > 16}
        for noun in nouns
        for opening in OPENINGS
        for end in ("", " there")
    ]
    model = {"source": "EleutherAI/pythia-70m", "layers": [2], "dtype": "float32"}
    probes = {"p": {"type": "linear", "fit": "logistic", "codelength": False}}
    probes["c"] = CENTROID | {"claims": "decodability"}
    probes["p"]["sites"] = ["embeddings", "residual"]
    concepts = {"word": None, "long": None}
    study = of_text(model, rows, probes, concepts=concepts, unit="none")
    for row in findings(study, tmp_path):
        assert (row["verdict"] == "yes") == (row["claim"] == "decodable"), row
        assert row["claim"] == "decodable" or row["baseline"] > 0.95

    # The embeddings know little of the opening, which the text baseline's figure puts right.
    [said] = studyc.sql(tmp_path, "SELECT min(text_accuracy) FROM scores").rows[0]
    page = studyc.report(tmp_path).read_text("utf-8")
    assert said > 0.95
    assert page.index(" text baseline of ") < page.index("same probe on the embeddings gets")


def test_a_cross_validated_interval_covers_chance_on_random_labels(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"c{n}": rng.permutation(120) % 2 for n in range(200)}
    x, probes = rng.normal(size=(120, 32)), {"p": MEANS | {"control": False}}
    run_study(study_of(tmp_path, [x], columns, dict.fromkeys(columns), probes), out=tmp_path)
    query = "SELECT avg((0.5 BETWEEN cv_accuracy_low AND cv_accuracy_high)::INTEGER) FROM scores"
    assert 0.92 <= studyc.sql(tmp_path, query).rows[0][0] <= 0.98

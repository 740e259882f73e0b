"""CKA against its dense formula, and probes that are scored on another model."""

import numpy as np
import pytest

import studyc
from studyc.analyses.similarity.methods.cka import Kernel, alignment, alignment_with_interval
from tests.support.planted import orthonormal
from tests.support.running import changed, page_file, run_study


def dense_cka(x, y):
    """With the HSIC of Song et al. 2012, equation 5."""

    def hsic(a, b):
        k, m, n = a @ a.T, b @ b.T, len(a)
        k, m, ones = k - np.diag(np.diag(k)), m - np.diag(np.diag(m)), np.ones(n)
        return (
            np.trace(k @ m)
            + k.sum() * m.sum() / (n - 1) / (n - 2)
            - 2 * ones @ k @ m @ ones / (n - 2)
        )

    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


def test_cka_and_its_jackknife_equal_the_dense_formula():
    from scipy.stats import t as student

    rng = np.random.default_rng(0)
    x = 5 + rng.normal(size=(30, 8))
    y = x @ rng.normal(size=(8, 50)) + 3 * rng.normal(size=(30, 50))
    estimate = alignment_with_interval(Kernel.of(x), Kernel.of(y))
    left_out = [dense_cka(np.delete(x, i, 0), np.delete(y, i, 0)) for i in range(30)]
    assert estimate.value == pytest.approx(dense_cka(x, y), abs=1e-6)
    reach = student.isf(0.025, 29) * np.sqrt(29 * np.var(left_out))
    assert estimate.value - estimate.low == pytest.approx(reach, rel=1e-4)


def test_cka_is_near_zero_for_independent_activations_that_are_wider_than_they_are_many():
    rng = np.random.default_rng(0)
    pairs = [[Kernel.of(x) for x in rng.normal(size=(2, 40, 2000))] for _ in range(30)]
    alignments = [alignment(*pair) for pair in pairs]
    assert abs(np.mean(alignments)) < 0.02
    assert np.abs(alignments).max() < 0.15


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Each noun has four rows that are nearly alike. Layer 1 is noise in every model."""
    folder, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)

    def of_nouns():
        return rng.normal(size=(120, 16)).repeat(4, axis=0) + 0.05 * rng.normal(size=(480, 16))

    first = of_nouns()
    first[:, 0] += 6 * (np.arange(480) // 4 % 2)
    codes = {
        "first": first,
        "tuned": first + 0.3 * of_nouns(),
        "negated": -first,
        "turned": first @ orthonormal(rng, 24, 16).T,
    }
    for name, code in codes.items():
        np.savez(folder / name, **{"0": code, "1": np.resize(of_nouns().T, code.T.shape).T})
    task = {
        "examples": {"grid": {"noun": "0..119", "form": "0..3"}},
        "unit": "noun",
        "concepts": {"odd": "noun % 2"},
    }
    probe = {
        "type": "linear",
        "fit": "mean_difference",
        "models": ["first"],
        "test_on_models": ["tuned", "negated"],
    }
    return {
        "studyc": 1,
        "name": "models",
        "models": {name: {"activations": str(folder / f"{name}.npz")} for name in codes},
        "tasks": {"nouns": task},
        "probes": {"alike": {"type": "similarity", "models": ["first", "turned"]}, "means": probe},
    }


def test_a_rotated_copy_is_alike_and_a_probe_transfers_only_to_the_same_code(study, tmp_path):
    folder = run_study(study, out=tmp_path).folder
    rows = studyc.sql(folder, "FROM similarities").records()
    assert [(row["model"], row["other_model"]) for row in rows].count(("first", "turned")) == 4
    assert len(rows) == 6
    for row in rows:
        is_copy = (row["layer"], row["other_layer"]) == (0, 0)
        assert row["cka"] == pytest.approx(float(is_copy), abs=1e-5 if is_copy else 0.06)
        assert row["shuffled"] < 0.1
        assert row["n_units"] == 120
    query = "SELECT qualifier, verdict, layer FROM findings WHERE claim = 'transfers' ORDER BY ALL"
    assert studyc.sql(folder, query).rows == [("negated", "no", 0), ("tuned", "yes", 0)]
    query = "SELECT score FROM model_transfers WHERE layer = 0 ORDER BY test_model"
    [(negated,), (tuned,)] = studyc.sql(folder, query).rows
    assert negated < 0.6 < 0.95 < tuned
    page = page_file(folder).read_text("utf-8")
    assert "transfers to the model tuned" in page
    assert "are the most alike of 4 pairs" in page


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("probes.means.test_on_models", ["turned"], "needs the same width"),
        ("probes.means.test_on_models", ["tunde"], "tuned"),
        ("probes.alike", {"type": "similarity", "models": "first", "layers": 0}, "only one site"),
    ],
)
def test_mistakes_are_named(study, tmp_path, path, value, message):
    with pytest.raises(studyc.UserError, match=message):
        studyc.plan(changed(study, path, value), out=tmp_path)

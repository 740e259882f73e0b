"""How often the interval of a probe's score covers that probe's score on the whole population.

In each planted world, 200 units have 1 to 12 rows each, and a unit's rows share its label and most
of their noise. A whole study is run, and its saved weights are scored on 20,000 more units.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.models.devices import choose_hardware

SCORES = ("accuracy", "balanced_accuracy", "auroc", "r2", "difference")


def world(rng, n_units):
    """Two layers, the second noisier; a label that is 1 in 30% of units; and a number."""
    unit = np.repeat(np.arange(n_units), rng.integers(1, 13, n_units))
    label, number = (rng.random(n_units) < 0.3)[unit], rng.normal(size=n_units)[unit]
    x = rng.normal(size=(n_units, 6))[unit] + 0.5 * rng.normal(size=(len(unit), 6))
    x[:, 0] += 2 * label
    x[:, 1] += number
    return unit, label.astype(int), number, [x, x + rng.normal(size=(n_units, 6))[unit]]


def covered_in(seed, folder):
    rng = np.random.default_rng(seed)
    unit, label, number, layers = world(rng, 200)
    np.savez(folder / "x.npz", **{str(i): x for i, x in enumerate(layers)})
    lines = (f"{u},{a},{b}" for u, a, b in zip(unit, label, number, strict=True))
    (folder / "rows.csv").write_text("\n".join(["u,label,number", *lines]))
    task = {"examples": {"file": str(folder / "rows.csv")}, "unit": "u", "split": {"folds": 0}}
    task["concepts"] = {"label": None, "number": {"kind": "continuous"}}
    probe = {"type": "linear", "fit": "logistic", "control": False, "codelength": False}
    study = {
        "studyc": 1,
        "name": "world",
        "seed": seed,
        "tasks": {"t": task},
        "probes": {"p": probe},
    }
    study["models"] = {"m": {"activations": str(folder / "x.npz")}}
    ready = prepare(read(study), folder, choose_hardware("cpu"))
    compute(ready, ready.plan, "cpu")

    def step(kind, concept, layer=None):
        wanted = kind, concept, layer
        return next(
            s
            for s in ready.plan.steps
            if (s.kind, s.about.get("concept"), s.about.get("layer")) == wanted
        )

    _, label, number, layers = world(rng, 20_000)
    first, second, guess = (
        step("train", concept, layer).featurizer(ready.index)(layers[layer])[:, 0]
        for concept, layer in (("label", 0), ("label", 1), ("number", 0))
    )
    truth = {
        "accuracy": np.mean(first.argmax(1) == label),
        "balanced_accuracy": balanced_accuracy_score(label, first.argmax(1)),
        "auroc": roc_auc_score(label, first[:, 1] - first[:, 0]),
        "r2": r2_score(number, guess[:, 0]),
    }
    truth["difference"] = truth["accuracy"] - np.mean(second.argmax(1) == label)
    row = ready.index.read(step("differences", "label")).row("score_differences")
    for concept in ("label", "number"):
        row = row | ready.index.read(step("score", concept, 0)).row("scores")
    return [row[f"{name}_low"] <= truth[name] <= row[f"{name}_high"] for name in SCORES]


def coverage(seeds):
    with TemporaryDirectory() as folder:
        return np.mean([covered_in(seed, Path(folder)) for seed in seeds], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    for name, share in zip(SCORES, coverage(range(parser.parse_args().seeds)), strict=True):
        print(f"{name}: {share:.1%}")

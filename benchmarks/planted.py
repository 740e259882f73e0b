"""Studies of planted activations: the 51 concepts of addition, or one concept of many values."""

import json
from pathlib import Path

import numpy as np

import studyc


def write_addition(folder: Path, *, width, rows=8000):
    """Operands and sum each lie on a helix with several periods, in unit noise."""
    rng = np.random.default_rng(0)
    a, b = np.divmod(np.resize(rng.permutation(10_000), rows), 100)
    x = rng.standard_normal((rows, width), dtype=np.float32)
    for value in (a, b, a + b):
        _plant(x, value, 199, rng)
    np.savetxt(folder / "pairs.csv", np.c_[a, b], "%d", ",", header="a,b", comments="")
    studyc.init("arithmetic", folder)
    task = {
        "examples": {"file": "pairs.csv"},
        "answer": "a + b",
        "include": ["arithmetic/shared.yaml", "arithmetic/addition.yaml"],
    }
    return _write(folder, {"addition": task}, [x])


def write_one_concept(folder: Path, *, examples, width, values, sites=1):
    """The same code, of a number whose values are equally common."""
    rng = np.random.default_rng(0)
    value = np.arange(examples) % values
    layers = [rng.standard_normal((examples, width), dtype=np.float32) for _ in range(sites)]
    for x in layers:
        _plant(x, value, values, rng)
    task = {
        "examples": {"grid": {"i": f"0..{examples - 1}"}},
        "concepts": {"number": f"i % {values}"},
    }
    return _write(folder, {"numbers": task}, layers)


def _plant(x, value, n_values, rng):
    width = x.shape[1]
    angles = 2 * np.pi * value[:, None] / np.array([2, 5, 10, 100])
    features = np.column_stack([value / 50, np.cos(angles), np.sin(angles)])
    x += (features @ rng.normal(size=(9, width)) * 3 / np.sqrt(width)).astype("f")
    # Real codes also have a part of their own for each value, which makes the ranks high.
    x += (rng.normal(size=(n_values, width)) * 12 / np.sqrt(width)).astype("f")[value]


def _write(folder, tasks, layers):
    np.savez(folder / "activations.npz", **{str(index): x for index, x in enumerate(layers)})
    study = {
        "studyc": 1,
        "name": "planted",
        "models": {"planted": {"activations": "activations.npz"}},
        "tasks": tasks,
        "probes": {"geometry": {"type": "centroid", "diagnostics": True}},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"

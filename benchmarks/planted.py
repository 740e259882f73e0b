"""The arithmetic study's 51 addition concepts, on planted activations of any size."""

import json
from pathlib import Path

import numpy as np

import studyc

STUDIES = Path(__file__).parents[1] / "studies"


def write_planted_study(folder, *, width, rows=8000, diagnostics=False):
    """Operands and sum each lie on a helix with several periods, in unit noise."""
    rng = np.random.default_rng(0)
    a, b = np.divmod(np.resize(rng.permutation(10_000), rows), 100)
    x = rng.standard_normal((rows, width), dtype=np.float32)
    for value in (a, b, a + b):
        angles = 2 * np.pi * value[:, None] / np.array([2, 5, 10, 100])
        features = np.column_stack([value / 50, np.cos(angles), np.sin(angles)])
        x += (features @ rng.normal(size=(9, width)) * 3 / np.sqrt(width)).astype("f")
        # Real codes also have a part of their own for each value, which makes the ranks high.
        x += (rng.normal(size=(199, width)) * 12 / np.sqrt(width)).astype("f")[value]
    np.savez(folder / "activations.npz", **{"0": x})
    np.savetxt(folder / "pairs.csv", np.c_[a, b], "%d", ",", header="a,b", comments="")

    studyc.init("arithmetic", folder)
    task = {
        "examples": {"file": "pairs.csv"},
        "answer": "a + b",
        "include": ["arithmetic/shared.yaml", "arithmetic/addition.yaml"],
    }
    study = {
        "studyc": 1,
        "name": "planted",
        "models": {"planted": {"activations": "activations.npz"}},
        "tasks": {"addition": task},
        "probes": {"geometry": {"type": "centroid", "diagnostics": diagnostics}},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml", x

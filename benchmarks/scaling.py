"""Time and peak memory of a whole `studyc run`, at some examples and at ten times as many."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import studyc
from benchmarks.timing import print_setup, timed

LAYERS = [4, 8, 16, 24, 28]


def measure(folder, source, tens):
    """Every size has the same kind of examples: 1,000 problems for each of `tens` first digits."""
    task = {
        "examples": {"grid": {"a": f"100..{99 + 10 * tens}", "b": "0..99"}},
        "prompt": "Output ONLY a number. {a}+{b}=",
        "answer": "a + b",
        "keep": "all",
        "concepts": {"a_units": "a % 10", "b_units": "b % 10", "b_tens": "b // 10"},
    }
    study = {
        "studyc": 1,
        "name": "scaling",
        "models": {"model": {"source": source, "layers": LAYERS}},
        "tasks": {"addition": task},
        "probes": {"geometry": {"type": "centroid", "claims": ["shape"]}},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-m", "studyc", "run", "study.yaml", "--out", "run"]
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    seconds, (_, status, usage) = timed(lambda: os.wait4(child.pid, 0))
    assert status == 0, f"{command} failed"
    [(steps, width)] = studyc.sql(
        folder / "run", "SELECT sum(seconds), (SELECT width FROM models) FROM timings"
    ).rows
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{1000 * tens:>7,} examples: {seconds:.0f} s, of which steps {steps:.0f} s; "
        f"peak {peak / 1e6:,.0f} MB; one layer is {1000 * tens * width * 4 / 1e6:.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--thousands", type=int, default=2)
    options = parser.parse_args()
    print_setup("transformers")
    for tens in (options.thousands, 10 * options.thousands):
        with TemporaryDirectory() as name:
            measure(Path(name), options.source, tens)


if __name__ == "__main__":
    main()

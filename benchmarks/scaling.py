"""Time and peak memory of a whole `studyc run`, at some examples and at ten times as many."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import studyc
from benchmarks.processes import measured_command
from benchmarks.timing import print_setup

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
    seconds, peak = measured_command("run", "study.yaml", "--out", "run", folder=folder)
    [(steps, width)] = studyc.sql(
        folder / "run", "SELECT sum(seconds), (SELECT width FROM models) FROM timings"
    ).rows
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

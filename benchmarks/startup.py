"""How long the command takes to answer, in multiples of importing NumPy. Each is a median."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from studyc.core.shipped import examples


def seconds(*arguments):
    start = perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", type=Path, default=examples()["numbers"])
    study = parser.parse_args().study
    # pip compiles what it installs, NumPy too. A checkout is compiled by its first use.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with TemporaryDirectory() as folder:
        commands = {
            "import numpy": ("-c", "import numpy"),
            "--help": ("-m", "studyc", "--help"),
            "check": ("-m", "studyc", "check", study),
            "report": ("-m", "studyc", "report", folder, "--out", Path(folder, "again")),
            "a cached run": ("-m", "studyc", "run", study, "--out", folder),
        }
        seconds(*commands["a cached run"])
        # In turns, so that a busy moment falls on all alike.
        rounds = [[seconds(*command) for command in commands.values()] for _ in range(7)]
    medians = list(map(median, zip(*rounds, strict=True)))
    for name, taken in zip(commands, medians, strict=True):
        print(f"{name}: {taken:.2f} s, {taken / medians[0]:.1f}×")

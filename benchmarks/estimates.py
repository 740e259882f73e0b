"""What `plan` expects of unlike studies, beside the time and peak memory that `run` takes."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measured_runs import measured_run, planned
from studyc.core.shipped import examples

STUDIES = ("demo", "truth", "greater-than", "cities", "sentiment", "encoder", "rings")
STUDIES += ("numbers", "steer-months", "illusion")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=STUDIES, help="names of shipped ones")
    print("| Study | Planned time | CPU time | Planned memory | Peak memory |")
    for name in parser.parse_args().studies:
        with TemporaryDirectory() as folder:
            plan = planned(examples()[name], Path(folder, "run"))
            run = measured_run(examples()[name], Path(folder, "run"))
        memory = (plan["bytes"]["memory"] + plan["bytes"]["model"]) / 1e9
        times = f"{plan['seconds']:.0f} s | {run.seconds:.0f} s"
        print(f"| `{name}` | {times} | {memory:.1f} GB | {run.peak / 1e9:.1f} GB |", flush=True)

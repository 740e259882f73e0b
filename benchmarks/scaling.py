"""Time and peak memory of a whole `studyc run`, at ten times the examples, values or sites."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measured_runs import apart, measured_run, planned_memory
from benchmarks.planted import write_one_concept


def measure(title, **size):
    with TemporaryDirectory() as name:
        study, out = apart(write_one_concept, Path(name), **size), Path(name, "run")
        planned, run = planned_memory(study, out), measured_run(study, out)
        [(steps,)] = run.rows("SELECT sum(seconds) FROM timings")
    print(
        f"{title}: {run.seconds:.1f} s of CPU time, and the steps {steps:.1f} s by the clock; "
        f"peak {run.peak / 1e9:.2f} GB, where plan says {planned / 1e9:.2f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"examples": 12_000, "values": 30, "sites": 1, "width": 960}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    size = vars(parser.parse_args())
    measure(", ".join(f"{name} {count:,}" for name, count in size.items()), **size)
    for name in ("examples", "values", "sites"):
        measure(f"ten times the {name}", **size | {name: 10 * size[name]})


if __name__ == "__main__":
    main()

"""What `plan` expects of unlike studies, beside the time and peak memory that `run` takes."""

import argparse
import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter

from studyc.core.shipped import examples

STUDIES = ("demo", "truth", "encoder", "greater-than", "world-map")


def measured(*arguments):
    """Seconds, peak bytes and output. One thread is timed by its own CPU time."""
    command, start = [sys.executable, "-m", "studyc", *map(str, arguments)], perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0, command
    is_alone = os.environ.get("OMP_NUM_THREADS") == "1"
    seconds = usage.ru_utime + usage.ru_stime if is_alone else perf_counter() - start
    return seconds, 1024 * usage.ru_maxrss, output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=STUDIES, help="names of shipped ones")
    print("| Study | Planned time | Time | Planned memory | Peak memory |")
    for name in parser.parse_args().studies:
        with TemporaryDirectory() as folder:
            study = examples()[name], "--out", folder
            plan = json.loads(measured("plan", *study, "--json")[2])
            seconds, memory, _ = measured("run", *study)
        planned = plan["bytes"]["memory"] + plan["bytes"]["model"]
        times, sizes = f"{plan['seconds']:.0f} s | {seconds:.0f} s", (planned / 1e9, memory / 1e9)
        print("| `{}` | {} | {:.1f} GB | {:.1f} GB |".format(name, times, *sizes), flush=True)

"""What every benchmark needs: a clock and a word about the machine."""

import os
import platform
import resource
import subprocess
import sys
from importlib.metadata import version
from time import perf_counter

import torch


def timed(work):
    """The seconds that `work()` takes, and its result."""
    start = perf_counter()
    result = work()
    return perf_counter() - start, result


def measured_run(study):
    """The seconds and peak bytes of `studyc run` in a process of its own, into `run` beside it."""
    command = [sys.executable, "-m", "studyc", "run", study.name, "--out", "run"]
    child = subprocess.Popen(
        command, cwd=study.parent, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    seconds, (_, status, usage) = timed(lambda: os.wait4(child.pid, 0))
    assert status == 0, f"{command} failed"
    # A child starts from its parent's peak, which must not be what is measured.
    assert usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def print_setup(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", *packages))
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {versions}", flush=True)

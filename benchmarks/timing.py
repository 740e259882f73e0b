"""What every benchmark needs: a clock and a word about the machine."""

import platform
from importlib.metadata import version
from time import perf_counter, process_time

import torch


def timed(work):
    """The seconds that `work()` takes, and its result. One thread is timed by its own CPU time."""
    clock = process_time if torch.get_num_threads() == 1 else perf_counter
    start = clock()
    result = work()
    return clock() - start, result


def print_setup(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", *packages))
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {versions}", flush=True)

"""What every benchmark needs: a clock and a word about the machine."""

import platform
from importlib.metadata import version
from time import perf_counter

import torch


def timed(work):
    """The seconds that `work()` takes, and its result."""
    start = perf_counter()
    result = work()
    return perf_counter() - start, result


def print_setup(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", *packages))
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {versions}", flush=True)

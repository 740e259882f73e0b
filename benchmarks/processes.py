"""Measures a studyc command in a process of its own."""

import os
import resource
import subprocess
import sys
from time import perf_counter


def measured_command(*arguments, folder, status=0):
    """Its seconds and its peak bytes."""
    command, start = [sys.executable, "-m", "studyc", *arguments], perf_counter()
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, ended, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status, f"{command} did not exit with {status}"
    # A child starts from its parent's peak, which must not be what is measured.
    assert usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

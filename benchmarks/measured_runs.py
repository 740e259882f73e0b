"""Measures a whole `studyc run` on one thread, of this tree or of an earlier revision."""

import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import duckdb

THIS_TREE = Path(__file__).parents[1]


@dataclass(frozen=True)
class MeasuredRun:
    folder: Path
    seconds: float
    """Of CPU time, which other work on the machine changes less than it does the clock's."""
    peak: int

    def rows(self, query):
        with duckdb.connect(self.folder / "results.duckdb", read_only=True) as database:
            return database.execute(query).fetchall()


def apart(function, *arguments, **options):
    """Calls it in another process. A child starts from its parent's peak, which must stay low."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def unpack(revision, folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", revision], cwd=THIS_TREE)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def measured_run(study, out, tree=THIS_TREE):
    with out.with_suffix(".log").open("w+") as log:
        child = _start(tree, "run", study, "--out", out, stdout=log, stderr=log)
        _, ended, usage = os.wait4(child.pid, 0)
        log.seek(0)
        assert os.waitstatus_to_exitcode(ended) == 0, log.read()
    assert usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return MeasuredRun(out, usage.ru_utime + usage.ru_stime, peak)


def planned(study, out):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    printed, _ = _start(THIS_TREE, "plan", study, "--out", out, "--json", **pipes).communicate()
    return json.loads(printed)


def planned_memory(study, out):
    return planned(study, out)["bytes"]["memory"]


def _start(tree, *arguments, **pipes):
    settings = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "studyc", *arguments, "--device", "cpu"]
    return subprocess.Popen(command, cwd=tree, env=settings, **pipes)

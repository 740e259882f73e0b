"""A real scheduler and real worker processes, on loopback."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import ANY

import pytest
from distributed import Client, LocalCluster

import studyc
from studyc.engine.progress import Progress
from tests.support.assertions import assert_refused
from tests.support.documents import monitor_study
from tests.support.generating import sampling_study
from tests.support.running import all_tables, changed, run_study, write_study
from tests.support.studies import built_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def local(tmp_path_factory, built_model):
    """A study, and the tables of its run in this process."""
    folder = tmp_path_factory.mktemp("local")
    study = changed(built_study(built_model), "probes.linear", {"type": "linear"})
    study = changed(study, "probes.geometry.settings", ["raw", "norm"])
    study["tasks"]["read"]["counterfactuals"] = {"other": {"differs_in": "u"}}
    study["interventions"] = {"patch": {"type": "patch", "from": "other", "examples": 70}}
    study = write_study(folder, changed(study, "thresholds.max_steps", 50))
    return study, all_tables(run_study(study, out=folder / "run", device="cpu").folder)


def nearly(value):
    if isinstance(value, list | tuple):
        return type(value)(map(nearly, value))
    if isinstance(value, str) and value.startswith("weights/"):  # named by a digest of its digits
        return ANY
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


def assert_same(found, expected):
    """The number of threads changes the order of a sum, and so its last digits."""
    assert found.keys() == expected.keys()
    for name, rows in expected.items():
        assert found[name] == nearly(rows), name


def empty_cluster():
    return LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")


@pytest.fixture
def scheduler():
    with empty_cluster() as cluster:
        yield cluster.scheduler_address


@contextmanager
def workers(scheduler, *options, count=1, **popen):
    """Started as a user would, and without a nanny to bring them back."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, "--no-nanny"]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--nthreads", "1", *options]
    with ExitStack() as stack, Client(scheduler, set_as_default=False) as client:
        for _ in range(count):
            process = stack.enter_context(
                subprocess.Popen(command, stderr=subprocess.DEVNULL, **popen)
            )
            stack.callback(process.kill)
        client.wait_for_workers(count, timeout=120)
        yield client


ACCELERATOR = "--resources", "accelerator=1"


@pytest.fixture(scope="module")
def two_workers():
    """Their scheduler. Tests share them, since they take longer to start than a study to run."""
    with empty_cluster() as cluster, workers(cluster.scheduler_address, *ACCELERATOR, count=2):
        yield cluster.scheduler_address


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


def test_two_local_workers_give_the_results_of_one_process(local, tmp_path):
    environment = dict(os.environ)
    done = run_study(local[0], out=tmp_path, workers=2, device="cpu")
    assert_same(all_tables(tmp_path), local[1])
    assert done.models_loaded <= 2
    assert dict(os.environ) == environment
    assert not list(tmp_path.rglob("*.partial"))
    assert run_study(local[0], out=tmp_path, device="cpu").steps_computed == 0


@pytest.mark.parametrize("run", ["subspace_run", "circuit_run"])
def test_subspaces_and_circuits_are_alike_on_workers(run, two_workers, request, tmp_path):
    here = request.getfixturevalue(run)
    run_study(here.with_name("study.yaml"), out=tmp_path, scheduler=two_workers, device="cpu")
    assert_same(all_tables(tmp_path), all_tables(here))


def test_sampled_texts_monitors_and_top_examples_are_alike_on_workers(two_workers, tmp_path):
    study = sampling_study(None, tmp_path)
    documents = monitor_study(None, tmp_path / "documents")
    study["tasks"]["short"] = documents["tasks"]["short"]
    study["interventions"]["p"]["tasks"] = ["t"]
    top = {"type": "top_examples", "tasks": ["short"], "layers": [1], "sites": "neuron:3"}
    study["probes"] = {"top": top, "monitor": documents["probes"]["monitor"] | {"layers": [1]}}
    study["thresholds"] = {"pooled_steps": 20}
    here = run_study(study, out=tmp_path / "here", device="cpu")
    there = run_study(study, out=tmp_path / "there", scheduler=two_workers, device="cpu")
    assert_same(all_tables(there.folder), tables := all_tables(here.folder))
    assert all(tables[name] for name in ("generations", "token_scores", "top_examples"))


def test_a_worker_that_is_killed_in_a_step_changes_no_result(local, scheduler, tmp_path):
    def die_in_a_causal_step():
        from studyc.analyses.centroid.steps.causal_use import CausalUse

        def run(*arguments, plain=CausalUse.run):
            for result in plain(*arguments):
                yield result
                if not (tmp_path / "died").exists():
                    (tmp_path / "died").touch()
                    os.kill(os.getpid(), 9)

        CausalUse.run = staticmethod(run)

    with workers(scheduler, *ACCELERATOR, count=2) as client:
        client.run(die_in_a_causal_step)
        notes = Notes()
        run_study(local[0], out=tmp_path, scheduler=scheduler, device="cpu", progress=notes)
        assert len(client.nthreads()) == 1
    assert_same(all_tables(tmp_path), local[1])
    [note] = notes.notes
    assert note.startswith("causal_use built")
    assert note.endswith("so it runs again")


def test_a_cluster_without_a_suitable_worker_says_what_it_lacks(cli, local, scheduler, tmp_path):
    def run():
        return cli("run", local[0], "--scheduler", scheduler, "--wait", 1)

    assert_refused(run(), "has had no worker for 1 s", "dask worker")
    with workers(scheduler):
        assert_refused(run(), "the resource `accelerator`", "--resources accelerator=1")


def test_a_worker_that_cannot_see_the_folder(cli, local, scheduler, tmp_path):
    def mount_nothing():
        def touch(path):
            raise FileNotFoundError(2, "No such file or directory", str(path))

        Path.touch = touch

    with workers(scheduler, *ACCELERATOR) as client:
        client.run(mount_nothing)
        result = cli("run", local[0], "--scheduler", scheduler)
    assert_refused(result, f"cannot use {tmp_path}/runs/built", "every worker can write to")


def test_a_worker_with_another_studyc(cli, local, scheduler, tmp_path):
    copy = shutil.copytree(Path(studyc.__file__).parent, tmp_path / "elsewhere/studyc")
    (copy / "newer.py").write_text("# a later commit")
    with workers(scheduler, *ACCELERATOR, cwd=copy.parent):
        result = cli("run", local[0], "--scheduler", scheduler)
    assert_refused(result, "it has studyc 0.", "from the environment")


def test_a_scheduler_that_is_not_there(cli, local):
    with empty_cluster() as cluster:
        gone = cluster.scheduler_address
    assert_refused(cli("run", local[0], "--scheduler", gone, "--wait", 1), "cannot reach")


def test_nothing_of_dask_is_needed_without_a_cluster(local, tmp_path):
    code = (
        "import sys; sys.modules.update(dask=None, distributed=None, accelerate=None)\n"
        "from studyc.cli.commands import main; main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", code, "run", local[0], "--no-report"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    refused = subprocess.run([*command, "--workers", "2"], cwd=tmp_path, capture_output=True)
    assert (refused.returncode, b".[cluster]" in refused.stderr) == (2, True)

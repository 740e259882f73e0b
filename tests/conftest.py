import gc
import os

import pytest
from filelock import FileLock

from studyc.cli.commands import main
from studyc.core import memo
from studyc.models.devices import choose_hardware
from tests.devices.simulated import simulated_device
from tests.support.models import byte_tokenizer, save_built_model, save_model, tiny_model
from tests.support.running import changed, run_study, write_study
from tests.support.studies import (
    built_study,
    circuit_study,
    games_study,
    hostile_study,
    pairs_study,
    patching_study,
    planted_study,
    subspace_study,
)


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="simulated",
        help="where tests of devices run: simulated, gpu for the one at hand, or a name of torch's",
    )


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(memo.FOLDER, str(tmp_path_factory.mktemp("user-cache")))
        yield


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all of torch and transformers


@pytest.fixture
def device(request):
    name = request.config.getoption("--device")
    if name == "simulated":
        with simulated_device() as simulated:
            yield simulated
    elif name == "gpu" and (name := choose_hardware().device) == "cpu":
        pytest.exit("there is no GPU here; `--device simulated` stands in for one", returncode=2)
    else:
        yield name


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that the first of pytest's workers to need it fills, and that no test changes."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder(name, fill):
        with FileLock(root / f"{name}.lock"):
            if not (done := root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                fill(root / name)
                done.touch()
        return root / name

    return folder


@pytest.fixture(scope="session")
def shared_run(shared):
    def run(name, study_in):
        def fill(folder):
            run_study(write_study(folder, study_in(folder)), out=folder / "run")

        return shared(name, fill) / "run"

    return run


@pytest.fixture(scope="session")
def built_model(shared):
    return shared("built", save_built_model)


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    return save_model(folder, tiny_model("llama"), byte_tokenizer())


@pytest.fixture(scope="session")
def planted_run(shared_run):
    return shared_run("planted-run", planted_study)


@pytest.fixture(scope="session")
def built_run(shared_run, built_model):
    study = built_study(built_model)
    study = changed(study, "probes.geometry.settings", ["raw", "answer", "norm"])
    return shared_run("built-run", lambda _: changed(study, "models.built.layers", "all"))


@pytest.fixture(scope="session")
def games_run(shared_run):
    return shared_run("games-run", games_study)


@pytest.fixture(scope="session")
def pairs_run(shared_run, built_model):
    study = pairs_study(built_model)
    edit = {"probes": ["linear", "means"], "scales": [0.01, 2, 30], "examples": 30}
    study = changed(study, "interventions.edit", edit)
    study["probes"]["means"] = {"type": "linear", "fit": "mean_difference", "svd_ranks": [1, 4]}
    return shared_run("pairs-run", lambda _: study)


@pytest.fixture(scope="session")
def patching_run(shared_run):
    return shared_run("patching-run", patching_study)


@pytest.fixture(scope="session")
def circuit_run(shared_run):
    return shared_run("circuit-run", circuit_study)


@pytest.fixture(scope="session")
def subspace_run(shared_run):
    return shared_run("subspace-run", subspace_study)


@pytest.fixture(scope="session")
def hostile_run(shared_run):
    return shared_run("hostile-run", hostile_study)

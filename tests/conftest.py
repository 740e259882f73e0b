import pytest

import studyc
from studyc.cli.commands import main
from studyc.models.devices import choose_hardware
from tests import support
from tests.devices.simulated import simulated_device


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="simulated",
        help="where tests of devices run: simulated, gpu for the one at hand, or a name of torch's",
    )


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
def no_report(monkeypatch):
    monkeypatch.setattr("studyc.api.running.report", lambda *_, **__: None)


@pytest.fixture(scope="session")
def built_model(tmp_path_factory):
    return support.save_built_model(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    return support.save_model(folder, support.tiny_model("llama"), support.byte_tokenizer())


@pytest.fixture(scope="session")
def planted_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    study = support.write_study(folder, support.planted_study(folder))
    return studyc.run(study, out=folder / "run").folder


@pytest.fixture(scope="session")
def built_run(tmp_path_factory, built_model):
    folder = tmp_path_factory.mktemp("built-run")
    study = support.built_study(built_model)
    study = support.changed(study, "probes.geometry.settings", ["raw", "answer", "norm"])
    study = support.changed(study, "models.built.layers", "all")
    return studyc.run(support.write_study(folder, study), out=folder / "run").folder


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
def games_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    study = support.write_study(folder, support.games_study(folder))
    return studyc.run(study, out=folder / "run").folder


@pytest.fixture(scope="session")
def pairs_run(tmp_path_factory, built_model):
    folder = tmp_path_factory.mktemp("pairs")
    study = support.pairs_study(built_model)
    edit = {"probes": ["linear", "means"], "scales": [0.01, 2, 30], "examples": 30}
    study = support.changed(study, "interventions.edit", edit)
    study["probes"]["means"] = {"type": "linear", "fit": "mean_difference", "svd_ranks": [1, 4]}
    return studyc.run(support.write_study(folder, study), out=folder / "run").folder


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    """Every name and label is text that some format would take for code."""
    folder, text = tmp_path_factory.mktemp("hostile"), support.HOSTILE
    study = support.planted_study(folder)
    world = study["tasks"]["world"] | {"constants": {"text": text}}
    world["concepts"] = {text: {"value": "p", "related": ["label"]}, "label": "text + str(q)"}
    study["models"], study["tasks"] = {text: {"activations": folder / "acts.npz"}}, {text: world}
    study["probes"] = {text: {"type": "centroid", "diagnostics": False}}
    study["probes"]["means"] = {"type": "linear", "fit": "mean_difference"}
    return studyc.run(study, out=folder).folder

"""What runs on a device gives what the CPU gives. Without `--device`, on a simulated one."""

import threading

import numpy as np
import pytest
import torch

import studyc
from benchmarks import passes
from benchmarks.architectures import OUTCOMES, judge
from benchmarks.tiny import sites
from studyc.analyses.centroid.methods.threads import map_on_cores
from studyc.analyses.trained.methods.learners import LEARNERS
from studyc.analyses.trained.methods.readout import ProbeDesign
from studyc.analyses.trained.methods.rule import TrainingRule
from studyc.core.sites import Site
from studyc.engine import executor
from studyc.models.adapters import locate
from studyc.models.checkpoints import Weights
from studyc.models.devices import Placement
from studyc.models.language_model import LanguageModel
from tests.devices.simulated import simulated_device
from tests.models.test_paths import MILD, make_queries
from tests.support.assertions import assert_tables_close
from tests.support.models import tiny_model
from tests.support.running import all_tables, changed, rule, run_study
from tests.support.studies import (
    built_study,
    circuit_study,
    games_study,
    pairs_study,
    patching_study,
    subspace_study,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.double(),
        lambda x: torch.tensor(np.ones(3), device=x.device),
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, x.cpu()]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: (2 * x)[1:].numpy(),
    ],
)
def test_the_simulated_device_refuses_what_a_real_one_does(mistake):
    with simulated_device() as name:
        x = torch.ones(3).to(name)
        assert (x[torch.tensor([0])] + 1).cpu().double().numpy() == [2]
        with pytest.raises((TypeError, RuntimeError), match="simulated device"):
            mistake(x)


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "llama", "gemma2", "bloom", "qwen3_5_text"])
def test_each_path_gives_the_cpus_single_prompts(device, name):
    outcome, detail = judge(name, device)
    assert outcome in OUTCOMES, detail
    assert (outcome == "packed, resumed") == (name not in ("bloom", "qwen3_5_text"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_packed_and_stays_near_full_precision(device, dtype):
    def captured(module):
        batches = list(LanguageModel(module).capture(make_queries(), sites([3]), score=True))
        assert {batch.path for batch in batches} == {"packed"}
        order = np.argsort([member for batch in batches for member in batch.members])
        return np.concatenate([batch.activations[Site(3)][:, 0] for batch in batches])[order]

    full = captured(tiny_model("llama", scale=MILD))
    half = captured(tiny_model("llama", scale=MILD).to(device, dtype))
    assert 0 < np.linalg.norm(half - full) / np.linalg.norm(full) < 0.05


@pytest.mark.parametrize("fit", LEARNERS)
def test_a_learner_fits_and_resumes_there(device, fit):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(60, 5, generator=generator)
    y = x[:, :1] if fit == "ridge" else (x[:, :1] > 0).long()
    design = ProbeDesign(
        fit, 1, 1 if fit == "ridge" else 2, bias=True, standardize=True, hidden=4 * (fit == "mlp")
    )

    def weights(place):
        def start():
            return LEARNERS[fit](design, rule(TrainingRule), x.to(place), 0)

        (learner := start()).learn(x.to(place), y.to(place))
        if state := learner.state():
            (learner := start()).restore(state)
        learner.learn(x.to(place), y.to(place))
        learner.validate(x.to(place), y.to(place), epoch_ends=True)
        return learner.readout().weights

    np.testing.assert_allclose(weights(device), weights("cpu"), atol=1e-4)


def four_claims(model, folder):
    return changed(built_study(model), "probes.geometry.settings", ["raw", "answer"])


def edits(model, folder):
    edit = {"probes": ["linear"], "scales": [0.01, 30], "examples": 10}
    return changed(pairs_study(model), "interventions.edit", edit)


def games(model, folder):
    study = games_study(folder)
    study["probes"] = {"linear": {"type": "linear"}, "tpr": {"type": "tpr", "role_dim": 4}}
    study["interventions"]["edit"] |= {"probes": ["linear"], "roles_changed": 1}
    return study | {"thresholds": {"batch_size": 32, "max_epochs": 1}}


def patching(_, folder):
    return patching_study(folder)


def subspaces(_, folder):
    return subspace_study(folder)


def circuits(_, folder):
    return circuit_study(folder)


@pytest.mark.parametrize("make", [four_claims, edits, games, patching, subspaces, circuits])
def test_a_whole_run_gives_the_cpus_tables(device, make, built_model, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "_SAVE_EVERY", 0)
    study = make(built_model, tmp_path)
    there, here = (
        all_tables(run_study(study, out=tmp_path / str(i), device=name).folder)
        for i, name in enumerate((device, "cpu"))
    )
    assert studyc.sql(tmp_path / "0", "SELECT device FROM runs").rows == [(device,)]
    # Signs of components, counts of near-ties and names of files all move with the last digits.
    steady = ["examples", "decodability", "effects", "strict_effects", "trainings", "legal_moves"]
    steady += ["interventions", "shape_fits", "intervention_effects", "lens", "interchanges"]
    steady += ["attention_scores", "circuits"]
    assert any(here[name] for name in steady[1:])
    assert_tables_close(*({name: each[name] for name in steady} for each in (there, here)), 0.02)


@pytest.mark.parametrize("method", ["exact", "gradient"])
def test_a_sweep_fills_its_passes_and_waits_no_more_for_more_sites(method):
    keys = passes.PATCH | {"at": "all", "method": method}
    few, many = (
        passes.count("interventions", keys | {"sites": sites})["replace"]
        for sites in (["heads"], ["heads", "queries", "mlp"])
    )
    assert max(few.tokens) >= 2000
    assert many.waits == few.waits > 0


def test_weights_go_to_the_device_one_at_a_time(device, built_model, monkeypatch):
    """A whole module that is moved has first been whole on the host."""
    monkeypatch.delattr(torch.nn.Module, "to")
    model = LanguageModel.load(Weights(locate(built_model), "float32"), Placement(device))
    found = {weights.device.type for weights in model.network.module.parameters()}
    assert found == {torch.device(device).type}


def test_one_thread_drives_a_device(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)

    def threads(device):
        return set(map_on_cores(lambda _: threading.get_ident(), range(8), device))

    assert threads("cuda") == threads("mps") == {threading.get_ident()} != threads("cpu")

"""Whole searches for a circuit, in a model whose circuit is known."""

import json

import numpy as np
import pytest
from transformers import AutoConfig

import studyc
from benchmarks.circuit_calibration import TRUE_EDGES, built_study, outcome
from studyc.analyses.circuit.methods.faithfulness import MIB_SHARES, Yardstick
from studyc.analyses.circuit.methods.pools import Pools
from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.core.graph import Graph
from studyc.core.plan import Plan
from studyc.models.devices import Hardware
from studyc.stats.intervals import means_over_units
from tests.support.running import changed, run_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return built_study(tmp_path_factory.mktemp("circuit"), n_nouns=200)


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    circuit = study["interventions"]["circuit"]
    others = {
        "areas": circuit | {"method": "eap", "sizes": list(MIB_SHARES)},
        "nodes": circuit | {"level": "nodes", "sizes": [1, 2, 14]},
        "unsplit": circuit | {"part": "all", "sizes": 60},
    }
    whole = changed(
        study, "interventions", {"circuit": circuit | {"sizes": [2, 3, 60, 120]}} | others
    )
    return run_study(whole, out=tmp_path_factory.mktemp("run")).folder


def rows(folder, query):
    return studyc.sql(folder, query).records()


def test_the_true_edges_lead_and_their_exact_effects_agree(run):
    edges = rows(run, "FROM edges WHERE intervention = 'circuit' ORDER BY rank")
    assert {(edge["source"], edge["target"]) for edge in edges[:3]} == TRUE_EDGES
    assert [edge["significant"] for edge in edges] == [True] * 3 + [False] * (len(edges) - 3)
    for edge in edges[:3]:
        assert edge["score"] == pytest.approx(edge["exact"], abs=0.01)
        assert edge["selected"] == 1
    assert sum(edge["exact"] is not None for edge in edges) == 10


def test_the_finding_names_the_smallest_faithful_circuit(run):
    findings = {row["analysis"]: row for row in rows(run, "FROM findings")}
    assert (findings["circuit"]["verdict"], findings["circuit"]["site"]) == ("yes", "3 edges")
    assert (findings["nodes"]["verdict"], findings["nodes"]["site"]) == ("yes", "2 nodes")
    assert findings["unsplit"]["verdict"] == "inconclusive"
    assert "searched on" in findings["unsplit"]["reason"]
    broken, whole, *_ = rows(run, "FROM circuits WHERE intervention = 'circuit' ORDER BY size")
    assert (broken["n_edges"], broken["faithfulness"]) == (0, 0)
    assert (whole["n_edges"], whole["n_nodes"], whole["reported"]) == (3, 2, True)
    assert whole["low"] < 1 < whole["high"]
    assert whole["complement_low"] < 0 < whole["complement_high"]


def test_the_areas_are_those_under_the_tables_curves(run):
    [search] = rows(run, "FROM circuit_searches WHERE intervention = 'areas'")
    by_size = {row["size"]: row for row in rows(run, "FROM circuits WHERE intervention = 'areas'")}
    curve = [by_size[max(1, int(share * search["n_candidates"]))] for share in MIB_SHARES]
    distances = [abs(1 - row["faithfulness"]) for row in curve]
    assert search["cmd"] == pytest.approx(np.trapezoid(distances, MIB_SHARES))
    random = [row["random_faithfulness"] for row in curve]
    assert search["random_cpr"] == pytest.approx(np.trapezoid(random, MIB_SHARES))
    assert search["cmd"] < 0.1 < 0.5 < search["random_cmd"]
    assert search["cpr_low"] > 0.8


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("models.built.untrained", True),
        ("tasks.labels.examples.columns.label", "(noun // 2) % 2"),  # which the model ignores
    ],
)
def test_no_circuit_is_faithful_to_nothing(study, tmp_path, path, value):
    null = changed(changed(study, path, value), "tasks.labels.keep", "correct")
    null = changed(null, "interventions.circuit.sizes", [3, 30, 100])
    [finding] = rows(run_study(null, out=tmp_path).folder, "FROM findings")
    assert finding["verdict"] != "yes"


@pytest.mark.parametrize("other", [{"differs_in": "label"}, {"set": {"noun": "(noun + 1) % 200"}}])
def test_the_search_and_the_test_share_no_unit_on_either_side(study, tmp_path, other):
    task = study["tasks"]["labels"] | {"counterfactuals": {"other": other}}
    ready = prepare(
        read(changed(study, "tasks.labels", task) if "set" in other else study),
        tmp_path,
        Hardware("cpu"),
    )
    [pairs] = (step for step in ready.plan.steps if step.kind == "circuit_pairs")
    compute(ready, Plan(ready.plan.steps[: ready.plan.steps.index(pairs) + 1], (), {}, ()), "cpu")
    arrays = ready.index.read(pairs).arrays
    prompts = [each.examples(ready.index) for each in (pairs.bases, pairs.sources)]
    searched, tested = (
        {
            (side[i].prompt[0] - 3) // 3
            for side, examples in zip(
                prompts, (arrays[use], arrays["source_of"][arrays[use]]), strict=True
            )
            for i in examples
        }
        for use in ("searched", "tested")
    )
    assert min(len(searched), len(tested)) > 20
    assert searched.isdisjoint(tested)


def test_mibs_file_has_each_head_and_scores_helpful_edges_highest(run, circuit_run, tmp_path):
    paths = {path.name: path for path in studyc.export(run, "mib", out=tmp_path)}
    circuit = json.loads(paths["circuit-built-labels.json"].read_text())
    assert circuit["cfg"] == {
        "n_layers": 3,
        "n_heads": 4,
        "parallel_attn_mlp": False,
        "d_model": 32,
    }
    inside = {name: edge["score"] for name, edge in circuit["edges"].items() if edge["in_graph"]}
    assert set(inside) == set(map("->".join, TRUE_EDGES))
    assert min(inside.values()) > 1
    nodes = json.loads(paths["nodes-built-labels.json"].read_text())["nodes"]
    assert {name for name in nodes if nodes[name]["in_graph"]} == {
        "input",
        "a0.h0",
        "a1.h0",
        "logits",
    }
    grouped = [
        json.loads(path.read_text()) for path in studyc.export(circuit_run, "mib", out=tmp_path)
    ]
    assert max(len(each["edges"]) for each in grouped) == Graph(4, 4, 4).n_edges


def test_pools_give_the_interval_of_the_pairs_or_a_wider_one_for_shared_sources():
    rng = np.random.default_rng(0)
    bases = rng.integers(60, size=300)
    own = rng.normal(size=60)
    for sources, least, most in ((bases + 60, 0.98, 1.02), (rng.integers(60, size=300), 1, 1.5)):
        values = 3 + own[bases] + 0.5 * own[sources % 60] + rng.normal(size=300)
        pools = Pools.of(units := np.c_[bases, sources])
        pooled = pools.as_observations(
            pools.membership @ values[:, None], values.mean(keepdims=True)
        )
        means = means_over_units(pooled, np.arange(len(pooled)))
        assert means.mean[0] == pytest.approx(values.mean())
        assert least < means.error[0] / means_over_units(values[:, None], units).error[0] < most


def test_faithfulness_has_an_interval_that_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        empty = rng.normal(size=40)
        gaps = rng.exponential(3, size=40)
        interval = Yardstick(empty + gaps, empty, np.arange(40)).faithfulness(
            empty + 0.5 * gaps + rng.normal(0.6, 1, size=40)
        )
        covered.append(interval.low < 0.7 < interval.high)
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.slow
def test_a_slice_of_the_calibration():
    false, found, n_noisy, _ = np.mean([outcome(seed) for seed in range(1, 5)], axis=0)
    assert (false, found) == (0, 1)
    assert n_noisy > 100


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"from": "others"}, "no counterfactual `others`"),
        ({"measure": "kl"}, "has no gradient"),
        ({"method": "eap", "steps": 3}, "no meaning beside"),
        ({"sizes": [1.5]}, "neither a count nor a share"),
        ({"where": "nown > 3"}, "nown"),
    ],
)
def test_check_names_a_mistake(study, keys, message):
    with pytest.raises(studyc.UserError, match=message):
        studyc.check(
            changed(study, "interventions.circuit", study["interventions"]["circuit"] | keys)
        )


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        (
            "opt",
            {"do_layer_norm_before": False},
            "of the family opt, normalises its residual stream",
        ),
        ("falcon", {}, "of the family falcon, has no queries"),
        ("llama", {"num_hidden_layers": 80, "num_attention_heads": 64}, "limit of 3,000,000 edges"),
    ],
)
def test_a_model_without_a_graph_is_refused_by_name(study, tmp_path, family, options, message):
    AutoConfig.for_model(family, **options).save_pretrained(tmp_path)
    with pytest.raises(studyc.UserError, match=message):
        studyc.plan(changed(study, "models.built.source", str(tmp_path)), out=tmp_path / "run")

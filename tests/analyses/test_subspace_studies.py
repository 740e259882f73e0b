"""Searches, erasers, autoencoders, audits and steerings in whole studies."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import studyc
from benchmarks import illusions
from studyc.core.sites import Site
from studyc.models.language_model import LanguageModel
from studyc.reporting.findings import findings_of
from studyc.results.database import open_results
from tests.models.hooks import run_hooked
from tests.support.planted import PEERS, save_autoencoder
from tests.support.running import changed, run_study
from tests.support.studies import HOSTILE, built_study, planted_study, subspace_study

pytestmark = pytest.mark.slow


def circles_study(model, **sections):
    """In the built model, the circle of `u` gives the answer and that of `v` does nothing."""
    study = built_study(model) | {"probes": {}} | sections
    study["tasks"]["read"] |= {
        "foil": "f'a{(u + 5) % 10}'",
        "unit": "none",
        "split": {"test": 0.25},
    }
    study["tasks"]["read"]["concepts"] = {name: {"unit": "none"} for name in "uv"}
    study["tasks"]["read"]["counterfactuals"] = {"other": {"differs_in": "u"}}
    return study


@pytest.fixture(scope="module")
def circles(shared_run, built_model):
    search = {"type": "das", "from": "other", "rank": [1, 2], "learning_rate": 0.05, "steps": 150}
    probes = {"search": search, "eraser": {"type": "leace"}, "means": {"type": "centroid"}}
    probes["means"] |= {"claims": "decodability", "diagnostics": False}
    steer = {"type": "steer", "by": 4, "along": "ring", "scales": [0.5, 1], "generate": 1}
    interventions = {
        "swap": {"type": "patch", "from": "other", "through": ["search", "means"]},
        "used": steer | {"concept": "u"},
        "unused": steer | {"concept": "v"},
        "toward": {"type": "steer", "toward": 3, "concept": "u", "through": "means"},
    }
    study = circles_study(built_model, probes=probes, interventions=interventions)
    return shared_run(
        "circles-run", lambda _: changed(study, "thresholds.min_examples_per_value", 9)
    )


def test_a_search_finds_the_circle_that_is_used_and_fails_on_its_control(circles):
    query = "SELECT rank, control, accuracy, unpatched_accuracy FROM interchanges"
    found = {(rank, control): rest for rank, control, *rest in studyc.sql(circles, query).rows}
    assert found[2, False] == [1, 0]
    assert found[1, False][0] < 0.9
    assert found[2, True][0] == found[2, True][1]  # no activation moves an arbitrary token here
    query = (
        "SELECT other_concept, overlap FROM subspace_angles WHERE widths = '2' AND other_rank = 2"
    )
    overlaps = dict(studyc.sql(circles, query).rows)
    assert overlaps["u"] > 0.9 > 0.05 > overlaps["v"]


def test_the_comparison_sets_each_method_beside_the_whole_site_and_random_subspaces(circles):
    found = dict(studyc.sql(circles, "SELECT subspace, mean_effect FROM method_comparison").rows)
    assert found["means · u"] == pytest.approx(found["(whole site)"], rel=0.02)
    assert found["search · 2"] == pytest.approx(found["(whole site)"], rel=0.15)
    assert max(abs(found[name]) for name in ("means · v", "(random, rank 2)")) < 1
    query = "SELECT DISTINCT illusory, caution FROM controlled_effects"
    assert studyc.sql(circles, f"{query} WHERE type = 'patch' AND concept = 'u'").rows == [
        (False, None)
    ]


def test_erasing_hides_both_circles_and_harms_the_model_only_by_the_used_one(circles):
    for row in studyc.sql(circles, "FROM erasures").records():
        assert min(row["read_before"], row["read_after_random"]) > 0.5
        assert row["read_after_low"] < 0.1
    query = (
        "SELECT concept, baseline, effect, excess_high FROM erasure_effects WHERE measure <> 'kl'"
    )
    used, unused = studyc.sql(circles, f"{query} ORDER BY 1").records()
    assert used["effect"] == pytest.approx(-used["baseline"], rel=0.05)
    assert used["excess_high"] < -5
    assert abs(unused["effect"]) < 0.5


def test_steering_hands_the_answers_probability_to_the_target(circles):
    query = """SELECT scale, token_role, token, probability, columns ->> 'u' AS u
        FROM steered_tokens JOIN examples USING (model, task, prompt, example)
        WHERE intervention = 'used' AND scale IN (0, 1) AND token_role IS NOT NULL"""
    rows = studyc.sql(circles, query).records()
    logits = 5 * np.cos(2 * np.pi * np.arange(10) / 10)
    shares = np.exp(logits) / (np.exp(logits).sum() + 401)
    assert len(rows) == 3 * 2 * 2
    for row in rows:
        is_target = row["token_role"] == "target"
        assert row["token"].strip() == f"a{(int(row['u']) + 4 * is_target) % 10}"
        # The noise in an embedding moves a logit by about 0.1.
        due = shares[0 if is_target == bool(row["scale"]) else 4]
        assert np.log(row["probability"]) == pytest.approx(np.log(due), abs=0.5)


def test_a_ring_passes_the_waypoint_at_full_strength_and_a_chord_at_less(circles):
    """The answer's logit is 5 cos(angle), and the chord's middle has the length cos(72°)."""

    def chance(length):
        others = np.exp(5 * length * np.cos(2 * np.pi * np.arange(10) / 10)).sum() + 401
        return np.exp(5 * length) / others

    query = """SELECT value, baseline + control_effect FROM controlled_effects
        WHERE (intervention, measure, scale, control) = ($name, $measure, $scale, $control)"""
    half = {"measure": "waypoint_probability", "scale": 0.5, "control": "straight line"}
    [found] = studyc.sql(circles, query, name="used", **half).rows
    assert found == pytest.approx((chance(1), chance(np.cos(np.radians(72)))), rel=0.05)
    whole = {"measure": "target_probability", "scale": 1, "control": "whole site"}
    [found] = studyc.sql(circles, query, name="toward", **whole).rows
    assert found == pytest.approx((chance(1), chance(1)), rel=0.05)
    query = "SELECT max(abs(effect)), count(DISTINCT measure) FROM intervention_effects"
    [(largest, measures)] = studyc.sql(circles, f"{query} WHERE intervention = 'unused'").rows
    assert (largest < 0.2, measures) == (True, 2)


def test_the_model_writes_the_answer_that_it_is_steered_to(circles):
    query = """SELECT (columns ->> 'u')::INTEGER, scale, trim(g.text) FROM generations g
        JOIN examples USING (example)
        WHERE intervention = 'used' AND change IN ('steered', 'unchanged')"""
    rows = studyc.sql(circles, query).rows
    assert len(rows) == 9
    assert all(text == f"a{(u + int(4 * scale)) % 10}" for u, scale, text in rows)


def test_the_audit_flags_planted_illusions_and_no_true_direction(tmp_path):
    folder = run_study(illusions.study_of(tmp_path, range(3)), out=tmp_path / "run").folder
    assert studyc.sql(folder, illusions.FLAGS).rows == [("illusion", 3, 3, 3), ("true", 3, 3, 0)]
    query = "SELECT max(abs(effect)) FROM effect_controls WHERE control = 'ignored part'"
    assert studyc.sql(folder, query).rows[0][0] < 1e-3
    [(caution,)] = studyc.sql(
        folder, "SELECT caution FROM ranked_effects WHERE model = 'illusion-0'"
    ).rows
    assert "may be an illusion" in caution
    assert "changing the whole site gives" in caution


def test_a_steering_everywhere_and_its_text_equal_plain_hooks(tmp_path):
    study = subspace_study(tmp_path)
    steer = {"type": "steer", "toward": 4, "at": "all", "scales": 3, "layers": [1], "generate": 4}
    study |= {"probes": {}, "interventions": {"all": steer}}
    folder = run_study(study, out=tmp_path / "run").folder
    examples, x = studyc.sql(folder, "FROM examples").records(), studyc.activations(study, layer=1)
    values, parts = (np.array([row[key] for row in examples]) for key in ("answer", "split"))
    centroids = {a: x[(values == a) & (parts == "train")].mean(0) for a in set(values)}
    module = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "llama")

    def after(row, tokens, scale):
        def change(site, vectors):
            if site == Site(1):
                vectors[1:] += scale * torch.tensor(centroids["4"] - centroids[row["answer"]])

        return run_hooked(module, tokenizer(row["text"]).input_ids + tokens, change)[1][-1]

    divergences = [
        torch.distributions.kl_divergence(
            *(torch.distributions.Categorical(logits=after(row, [], s)) for s in (0, 3))
        )
        for row in examples
        if row["split"] == "test" and row["answer"] != "4"
    ]
    [(effect,)] = studyc.sql(
        folder, "SELECT effect FROM intervention_effects WHERE measure = 'kl'"
    ).rows
    assert effect == pytest.approx(np.mean(divergences), rel=1e-3)
    query = "SELECT example, scale, text FROM generations WHERE change <> 'random'"
    for example, scale, text in studyc.sql(folder, query).rows:
        row, tokens = next(each for each in examples if each["example"] == example), []
        for _ in range(4):
            tokens.append(int(after(row, tokens, scale).argmax()))
        assert text == tokenizer.decode(tokens)


def test_a_steering_through_a_search_avoids_the_training_part_of_both_splits(tmp_path):
    study = subspace_study(tmp_path)
    study["tasks"][HOSTILE]["concepts"] = {"c": {"value": "b % 2", "unit": "b"}}
    steer = {"type": "steer", "toward": 1, "through": HOSTILE, "layers": [1], "scales": 1}
    study |= {"probes": {HOSTILE: study["probes"][HOSTILE]}, "interventions": {"i": steer}}
    folder = run_study(study, out=tmp_path / "run").folder
    query = """SELECT count(*) FROM splits s JOIN concept_splits c USING (example)
        WHERE s.split = 'test' AND c.split = 'test'"""
    counted = "SELECT DISTINCT n_examples + n_unmatched FROM intervention_effects"
    assert studyc.sql(folder, counted).rows == studyc.sql(folder, query).rows


def test_a_steering_is_judged_by_a_rise_and_a_neighbour_has_no_waypoint(built_model, tmp_path):
    steer = {"type": "steer", "concept": "u", "by": 1, "scales": [0.5, 4]}
    interventions = {"line": steer, "ring": steer | {"along": "ring", "scales": 0.5}}
    folder = run_study(circles_study(built_model, interventions=interventions), out=tmp_path).folder
    with open_results(folder) as results:
        line, ring = findings_of(results)
    assert (
        "scale 0.5 moves the probability of the answer that is steered toward" in line.evidence[0]
    )
    assert "examples are left out" in line.caution
    assert "on the way" not in ring.answer


@pytest.mark.parametrize(
    ("answer", "other", "same", "verb"),
    [("f'a{u}'", "a5", False, "carries most of the answer"), ("'a0'", "a0", True, "lowers the")],
)
def test_a_patch_moves_toward_another_answer_only_if_there_is_one(
    built_model, tmp_path, answer, other, same, verb
):
    study = circles_study(built_model, interventions={"swap": {"type": "patch", "from": "five"}})
    task = study["tasks"]["read"]
    task |= {"answer": answer, "foil": "'a9'", "counterfactuals": {"five": {"set": {"u": "5"}}}}
    task |= {"concepts": {}, "examples": task["examples"] | {"where": "u == 0"}}
    folder = run_study(study, out=tmp_path).folder
    query = "SELECT answer, counterfactual_answer, n_same_answer = n_pairs FROM counterfactuals"
    assert studyc.sql(folder, query).rows == [("a0", other, same)]
    with open_results(folder) as results:
        [finding] = findings_of(results)
    assert verb in finding.answer
    assert f"→ <q>{other}</q>\n<small>“five”" in studyc.report(folder).read_text("utf-8")


def test_a_steering_away_is_judged_by_a_fall(built_model, tmp_path):
    steer = {"type": "steer", "concept": "u", "by": 1, "scales": [-1], "part": "all"}
    study = circles_study(built_model, interventions={"away": steer})
    with open_results(run_study(study, out=tmp_path).folder) as results:
        [away] = findings_of(results)
    assert away.outcome == "yes"
    assert "steered toward from 0.085 by −" in away.evidence[0]
    assert "include the training part" in away.caution


def test_random_labels_beat_random_directions_and_yet_get_no_yes(built_model, tmp_path):
    """Whatever is fitted to them lies in the two circles, of which one gives the answer."""
    study = circles_study(built_model, probes={"eraser": {"type": "leace", "measure": "kl"}})
    lots = np.random.default_rng(0).integers(2, size=400).tolist()
    task = study["tasks"]["read"] | {"constants": {"lots": lots}}
    task["concepts"] = {"u": {}, "lot": {"value": "lots[40 * u + 4 * v + n]"}}
    task["concepts"] = {name: own | {"unit": "none"} for name, own in task["concepts"].items()}
    steer = {"type": "steer", "toward": 1, "measure": "kl", "scales": 1}
    study["tasks"]["read"] = task
    study["interventions"] = {name: steer | {"concept": name} for name in task["concepts"]}
    study["interventions"]["gone"] = {"type": "ablate", "through": "eraser", "measure": "kl"}
    with open_results(run_study(study, out=tmp_path).folder) as results:
        outcomes = [("u" in each.subject.split(), each.outcome) for each in findings_of(results)]
    assert sorted(outcomes) == [(False, "no")] * 3 + [(True, "yes")] * 3


def test_an_erasure_that_changes_no_answer_of_a_few_units_rules_nothing_out(built_model, tmp_path):
    eraser = {"type": "leace", "concepts": "v", "measure": "accuracy"}
    study = circles_study(built_model, probes={"eraser": eraser})
    study["tasks"]["read"]["split"] = {"test": 0.05}
    run_study(study, out=tmp_path)
    query = "SELECT verdict, n_units, estimate, low, high FROM findings WHERE claim = 'used'"
    [(verdict, n_units, estimate, low, high)] = studyc.sql(tmp_path, query).rows
    assert (verdict, n_units, estimate) == ("inconclusive", 20, 0)
    assert -low == high == pytest.approx(0.168, abs=0.001)  # Clopper and Pearson's, for 0 of 20


def test_a_comparison_keeps_effects_on_the_training_part_apart(built_model, tmp_path):
    swap = {"type": "patch", "from": "other", "through": "eraser", "audit": False}
    sections = {"probes": {"eraser": {"type": "leace", "concepts": "u"}}}
    sections["interventions"] = {"test": swap, "all": swap | {"part": "all"}}
    folder = run_study(circles_study(built_model, **sections), out=tmp_path).folder
    query = "SELECT experiment LIKE '%training part', n_examples FROM subspace_effects ORDER BY 1"
    assert studyc.sql(folder, query).rows == [(False, 100), (True, 400)]


def test_a_search_trains_on_no_mirror_of_a_test_pair_whatever_follows_the_position(tmp_path):
    study = subspace_study(tmp_path) | {"interventions": {}}
    study["probes"] = {"p": {"type": "das", "from": "next", "steps": 1, "layers": [1]}}
    examples = {"grid": {"a": "0..4", "b": "0..19"}, "where": "b % 5 == a"}  # no prompt recurs
    study["tasks"][HOSTILE] |= {"examples": examples, "read_at": "field:a", "concepts": {}}
    folder = run_study(study, out=tmp_path / "run").folder
    parts = dict(studyc.sql(folder, "SELECT answer::INTEGER, split FROM examples").rows)
    clear = [a for a in parts if parts[a] == "train" and parts[(a + 1) % 5] != "test"]
    assert len(clear) < list(parts.values()).count("train")
    query = "SELECT n_train FROM interchanges WHERE NOT control"
    assert studyc.sql(folder, query).rows == [(4 * len(clear),)]


def test_a_ring_of_binned_numbers_is_refused(tmp_path):
    binned = {"kind": "continuous", "bins": 5, "periods": 5}
    study = subspace_study(tmp_path)
    study["tasks"][HOSTILE]["concepts"]["a"] |= binned
    with pytest.raises(studyc.UserError, match="count `bins`"):
        studyc.plan(study, out=tmp_path / "run")


def test_a_searchs_own_score_is_the_effect_of_a_patch_through_it(subspace_run):
    query = "SELECT log_odds FROM interchanges WHERE layer = 1 AND NOT control"
    [(odds,)] = studyc.sql(subspace_run, query).rows
    query = "SELECT effect FROM intervention_effects WHERE type = 'patch' AND probe = $name"
    assert studyc.sql(subspace_run, query, name=HOSTILE).rows == [(pytest.approx(-odds, abs=1e-4),)]


def test_a_search_is_alike_without_any_fast_path(subspace_run, tmp_path, monkeypatch):
    monkeypatch.setattr(LanguageModel.__init__, "__kwdefaults__", {"fast": False})
    study = subspace_study(tmp_path) | {"interventions": {}}
    query = "SELECT log_odds FROM interchanges ORDER BY layer, control"
    plain = studyc.sql(run_study(study, out=tmp_path / "run").folder, query).rows
    np.testing.assert_allclose(plain, studyc.sql(subspace_run, query).rows, atol=2e-3)


def test_an_eraser_needs_no_other_analysis_beside_it(tmp_path):
    study = subspace_study(tmp_path)
    study |= {"probes": {"eraser": study["probes"]["eraser"]}, "interventions": {}}
    assert studyc.sql(run_study(study, out=tmp_path / "run").folder, "FROM erasure_effects").rows


def test_an_autoencoder_finds_a_planted_feature_and_none_for_random_labels(tmp_path):
    study, rng = planted_study(tmp_path), np.random.default_rng(0)
    x = rng.normal(size=(600, 24))
    x[:, 5] += 3 * np.repeat([-1, 1], 300)
    np.savez(tmp_path / "acts.npz", **{"3": x})
    study["models"]["stored"]["activations"] = str(tmp_path / "acts.npz")
    world = study["tasks"]["world"] | {"unit": "none"}
    study["tasks"]["world"] = world | {"concepts": {"high": "p > 5", "lot": "n % 2"}}
    save_autoencoder(tmp_path / "sae", np.eye(24)[:12])
    study["probes"] = {"sae": {"type": "sae", "source": str(tmp_path / "sae"), "top": 2}}
    folder = run_study(study, out=tmp_path / "run").folder

    [fit] = studyc.sql(folder, "FROM autoencoders").records()
    assert fit["variance_explained"] == pytest.approx(
        1 - (x[:, 12:] ** 2).mean(0).sum() / x.var(0).sum()
    )
    assert (fit["mean_active"], fit["n_ever_active"]) == (12, 24)
    query = "SELECT feature, lower(value) FROM features WHERE concept = 'high' AND auroc > 0.95"
    assert sorted(studyc.sql(folder, query).rows) == [(5, "true"), (17, "false")]
    high, lot = studyc.sql(folder, "FROM feature_sets ORDER BY concept").records()
    assert min(high["spanned"], high["read_features"]) > 0.9 > 0.3 > high["random_spanned"]
    assert lot["read_features_low"] < 0.55


@pytest.mark.parametrize(
    ("settings", "keys", "message"),
    [
        ({}, {"layers": [2]}, "no autoencoder of this probe reads layer 2"),
        ({"hook_point": "blocks.9.hook_resid_post"}, {}, "is read at no autoencoder's site"),
        ({"hook_point": "blocks.1.attn.hook_pattern"}, {}, "which is no site"),
        ({"hook_point": None}, {}, "does not say which site"),
        ({"hook_point": "blocks.1.mlp.hook_post"}, {}, "takes 32 dimensions, but `neurons`"),
        ({"architecture": "transcoder"}, {}, "its `architecture` is"),
        ({"architecture": "jumprelu"}, {}, "fit cfg.json in threshold"),
        ({"d_sae": 7}, {}, "does not fit cfg.json"),
        ({"d_sae": 10**9}, {}, "passes the limit"),
        ({"d_in": "wide"}, {}, "cannot use"),
        ({}, {"source": "nowhere"}, "there is no cfg.json"),
    ],
)
def test_a_wrong_autoencoder_is_refused_before_the_model_loads(
    settings, keys, message, tmp_path, monkeypatch
):
    monkeypatch.delattr(LanguageModel, "load")
    save_autoencoder(tmp_path / "sae", np.eye(32), **settings)
    study = subspace_study(tmp_path) | {"interventions": {}}
    study["probes"] = {"sae": {"type": "sae", "source": str(tmp_path / "sae")} | keys}
    with pytest.raises(studyc.UserError, match=message):
        run_study(study, out=tmp_path / "run")


def test_an_autoencoder_on_the_hub_is_known_by_its_commit(tmp_path, monkeypatch):
    snapshot = shutil.copytree(PEERS / "sparsify", tmp_path / "snapshots/c0ffee")
    asked = []

    def download(name, file, revision):
        asked.append((name, file, revision))
        return snapshot / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    study = subspace_study(tmp_path) | {"interventions": {}}
    study["probes"] = {"sae": {"type": "sae", "source": "owner/name/layers.1"}}
    studyc.check(study)
    assert not asked
    folder = run_study(study, out=tmp_path / "run").folder
    assert studyc.sql(folder, "SELECT layer, architecture FROM autoencoders").rows == [(1, "topk")]
    assert set(asked) == {
        ("owner/name", "layers.1/cfg.json", None),
        ("owner/name", "layers.1/sae.safetensors", "c0ffee"),
    }


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("probes.p", {"type": "das", "from": "nxt"}, "did you mean `next`"),
        ("probes.p", {"type": "das", "from": "next", "rank": 33}, "has only 32 dimensions"),
        ("interventions.i", {"type": "steer"}, "needs `toward`, `by` or `through`"),
        ("interventions.i", {"type": "steer", "toward": 9}, "`a` has no value `9`"),
        ("interventions.i", {"type": "steer", "by": 0.5}, "no whole number"),
        ("interventions.i", {"type": "steer", "by": 1, "concept": "b"}, "no concept `b`"),
        ("interventions.i", {"type": "steer", "by": 1, "at": "each"}, "not tried at `each`"),
        ("interventions.i", {"type": "ablate", "through": "features"}, "are not their means"),
        ("interventions.i", {"type": "ablate", "with": "zero", "through": "eraser"}, "not zero"),
        (
            "interventions.i",
            {"type": "ablate", "with": "zero", "through": "features", "layers": [3]},
            "has none of the sites",
        ),
    ],
)
def test_a_mistake_is_named(path, value, message, tmp_path):
    with pytest.raises(studyc.UserError, match=message):
        studyc.plan(changed(subspace_study(tmp_path), path, value), out=tmp_path / "run")


@pytest.mark.hub
def test_causalgyms_figures_for_the_whole_vector_the_means_and_the_search(tmp_path):
    """The whole vector and the means are tried at every region, and the search at two."""
    folder = Path(os.environ.get("STUDYC_DATA", tmp_path))
    if not (file := next(folder.rglob("npi_any_subj-relc.jsonl"), None)):
        pytest.skip("STUDYC_DATA does not hold CausalGym's npi_any_subj-relc.jsonl")
    study = studyc.load(studyc.init("causal-direction", tmp_path))
    regions = {f"r{n}": f"base[{n}]" for n in range(8)}
    swapped = {"base": "src", "base_label": "src_label", "src_label": "base_label"}
    study["tasks"]["licensing"] |= {
        "examples": {"file": str(file), "columns": regions},
        "prompt": "".join(f"{{{name}}}" for name in regions),
        **{"answer": "base_label", "foil": "src_label", "spelling": "exact", "read_at": "last"},
        **{"split": {"given": "split"}, "concepts": {"base_type": {"unit": "none"}}},
        "counterfactuals": {"flipped": {"set": swapped}},
    }
    study["probes"] = {name: study["probes"][name] for name in ("means", "search")}
    patch = {
        "type": "patch",
        "from": "flipped",
        "part": "test",
        "at": [f"field:{r}" for r in regions],
    }
    study["interventions"] = {
        "whole": patch,
        "means": patch | {"through": "means", "audit": False},
        "search": patch | {"through": "search", "audit": False, "at": ["field:r0", "last"]},
    }
    query = """SELECT intervention, avg(odds) FROM (SELECT intervention, layer, max(-effect) AS odds
        FROM intervention_effects GROUP BY ALL) GROUP BY ALL"""
    found = dict(studyc.sql(run_study(study, out=tmp_path, device="cpu").folder, query).rows)
    print(found)
    assert (found["whole"], found["means"]) == pytest.approx((1.97, 1.83), abs=0.02)
    assert found["search"] == pytest.approx(6.65, rel=0.15)

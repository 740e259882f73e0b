"""Tasks that generate, and each kind of intervention under generation, from a study's keys."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from scipy.stats import binomtest

import studyc
from studyc.core.sites import Site
from studyc.interventions.steps.damage import DamageRule, judged_length
from studyc.models.queries import common_length
from studyc.reporting.findings import findings_of
from studyc.results.database import open_results
from tests.models.hooks import run_hooked
from tests.reporting.test_examples import lists_of
from tests.support.generating import N_TOKENS, chat_model, chat_study, generated_with_hooks
from tests.support.models import (
    save_model,
    tiny_of_family,
    wordpiece_tokenizer,
)
from tests.support.running import changed, run_study

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generating")
    chat_model(folder)
    np.save(folder / "direction.npy", np.eye(32)[3:4])
    config = tiny_of_family("bert", vocabulary=40).config
    config.id2label, config.label2id = {0: "NO", 1: "YES", 2: "MAYBE"}, None
    torch.manual_seed(0)
    save_model(
        folder / "judge", transformers.BertForSequenceClassification(config), wordpiece_tokenizer()
    )
    return folder


def layer_of(source, name):
    """One at which the change alters some of the real model's texts."""
    return 28 if source == SMOL and name in ("mean", "steer") else 1


class Plain:
    def __init__(self, source):
        self.module = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="float32")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)

    def prompt(self, row, further=0, system="Be kind"):
        turns = {"system": system, "user": f"{row['a']} {row['b'] + further}?"}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids

    def text(self, tokens):
        has_ended = tokens[-1] == self.module.generation_config.eos_token_id
        return self.tokenizer.decode(tokens[:-1] if has_ended else tokens)


def rows_of(folder, query):
    query = f"SELECT g.*, columns FROM ({query}) g JOIN examples USING (example)"
    return [row | json.loads(row["columns"]) for row in studyc.sql(folder, query).records()]


@pytest.fixture(scope="module", params=["tiny", pytest.param(SMOL, marks=pytest.mark.hub)])
def source(request, folder):
    return folder / "m" if request.param == "tiny" else request.param


@pytest.fixture(scope="module")
def changed_run(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changed")
    width = transformers.AutoConfig.from_pretrained(source).hidden_size
    np.save(folder / "direction.npy", np.eye(width)[3:4])
    one = {"examples": 5}
    through = {"file": str(folder / "direction.npy")}
    interventions = {
        "zero": one | {"type": "ablate", "with": "zero", "at": "all", "through": through},
        "late": one
        | {"type": "ablate", "with": "zero", "at": "all:output", "measure": ["kl", "length"]},
        "patch": one | {"type": "patch", "from": "next", "at": "field:b"},
        "mean": one | {"type": "ablate", "at": "last"},
        "steer": one | {"type": "steer", "through": through, "at": "all", "scales": [30]},
    }
    for name, keys in interventions.items():
        keys["layers"] = [layer_of(source, name)]
    return run_study(chat_study(source, interventions=interventions), out=folder / "run").folder


@pytest.mark.parametrize("name", ["zero", "late", "patch", "mean", "steer"])
def test_greedy_text_equals_generate_with_plain_hooks(source, changed_run, name):
    plain = Plain(source)
    everyone = rows_of(changed_run, "SELECT example FROM examples")
    training = rows_of(changed_run, "SELECT example FROM examples WHERE split = 'train'")

    def stream(row, further=0):
        return run_hooked(plain.module, plain.prompt(row, further))[0][Site(layer_of(source, name))]

    def last_vectors(rows):
        return torch.stack([stream(row)[-1] for row in rows])

    unit = torch.eye(plain.module.config.hidden_size)[3]
    deviation = last_vectors(training)[:, 3].std(correction=0) if name == "steer" else None
    mean = last_vectors(everyone).mean(0) if name == "mean" else None
    rows = rows_of(
        changed_run,
        f"FROM generations WHERE intervention = '{name}' "
        "AND change IN ('changed', 'steered', 'unchanged')",
    )
    assert len(rows) == 10
    for row in rows:
        prompt = plain.prompt(row)
        last, end = len(prompt) - 1, len(prompt) + N_TOKENS
        b = common_length(prompt, plain.prompt(row, 1))
        text_start = common_length(prompt, plain.prompt(row, system="Hurry"))
        patch = stream(row, 1)[b] if name == "patch" else None
        hook, places = {
            "zero": (lambda x: x * (1 - unit), range(end)),
            "late": (lambda x: 0 * x, range(last, end)),
            "patch": (lambda _, patch=patch: patch, [b]),
            "mean": (lambda _: mean, [last]),
            "steer": (
                lambda x: x + 30 * deviation * unit,
                range(text_start, end),
            ),
        }[name]
        hooks = {} if row["change"] == "unchanged" else {layer_of(source, name): hook}
        tokens = generated_with_hooks(plain.module, prompt, hooks, places, N_TOKENS)
        assert row["text"] == plain.text(tokens)

        logits = plain.module(torch.tensor([[*prompt, *tokens]])).logits[0, last:-1]
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens)).item()
        scores = json.loads(row["measures"])
        assert (scores["length"], scores["log_perplexity"]) == pytest.approx(
            (len(row["text"]), loss), abs=1e-3
        )
    assert len({(row["example"], row["text"]) for row in rows}) > 5


def test_an_effect_is_the_mean_change_of_its_texts_and_damage_is_no_claim(changed_run):
    query = """SELECT avg(if(change = 'changed', 2, -2) * len(text)) FROM generations
        WHERE intervention = 'late' AND change IN ('changed', 'unchanged')"""
    stored = (
        "SELECT effect FROM intervention_effects WHERE intervention = 'late' AND measure = 'length'"
    )
    assert studyc.sql(changed_run, stored).rows == [
        pytest.approx(studyc.sql(changed_run, query).rows[0])
    ]
    measures = {name for (name,) in studyc.sql(changed_run, "SELECT measure FROM findings").rows}
    assert measures == {"length", "lettered", "kl"}
    steered = studyc.sql(changed_run, "SELECT measure FROM findings WHERE analysis = 'steer'").rows
    assert steered == [("length",), ("lettered",)]
    with open_results(changed_run) as results:
        assert any("The text's perplexity goes from" in f.line for f in findings_of(results))
    lists = {each["title"]: each for each in lists_of(changed_run)["lists"]}
    assert {"text: unchanged", "text: changed", "text: random control"} <= {
        *lists["steer: generated text of m · t · direction.npy"]["columns"]
    }


@pytest.mark.parametrize(("n_units", "verdict"), [(12, "inconclusive"), (40, "no")])
def test_a_few_texts_that_do_not_change_rule_no_effect_out(folder, tmp_path, n_units, verdict):
    study = changed(chat_study(folder / "m"), "tasks.t.measures", {"never": "len(output) > 999"})
    study["tasks"]["t"]["examples"] = {"grid": {"a": ["x"], "b": f"1..{2 * n_units}"}}
    study["tasks"]["t"] |= {"split": {"test": 0.5}, "generate": {"tokens": 1}}
    steer = {"type": "steer", "through": {"file": str(folder / "direction.npy")}, "scales": [1]}
    study["interventions"] = {
        "blank": {"type": "ablate", "layers": [1], "examples": n_units},
        "push": steer | {"layers": [1]},
    }
    findings = studyc.sql(run_study(study, out=tmp_path).folder, "FROM findings").records()
    bound = binomtest(0, n_units).proportion_ci().high
    assert [(row["n_units"], row["verdict"]) for row in findings] == [(n_units, verdict)] * 2
    assert [(row["low"], row["high"]) for row in findings] == [pytest.approx((-bound, bound))] * 2


def test_a_change_that_only_breaks_the_text_is_no_yes(folder, tmp_path):
    """Every text becomes one token, repeated, which the measure takes for success."""
    study = changed(
        chat_study(folder / "m"),
        "tasks.t.measures",
        {"same": "len(output) > 3 and output.count(output[0]) == len(output)"},
    )
    steer = {"type": "steer", "through": {"file": str(folder / "direction.npy")}, "at": "all"}
    study["interventions"] = {
        "wreck": {"type": "ablate", "at": "all", "layers": [3]},
        "push": steer | {"layers": [3], "scales": [1e4]},
    }
    run_study(study, out=tmp_path)
    rows = studyc.sql(tmp_path, "FROM findings WHERE analysis = 'wreck'").records()
    assert [(row["estimate"] > 0.8, row["verdict"]) for row in rows] == [(True, "inconclusive")]
    assert "the change breaks the text" in rows[0]["reason"]
    assert not studyc.sql(tmp_path, "FROM findings WHERE verdict = 'yes'").rows


def test_another_short_answer_is_no_damage_but_a_long_text_as_improbable_is():
    rule, effects = DamageRule(perplexity=5, repetition=0.25), {"log_perplexity": 6.0}
    assert rule.doubt(effects, n_tokens=2) is None
    silenced, unchanged = np.array([[0] + [-1] * 23]), np.ones((1, 24), np.int32)
    assert "403-fold" in rule.doubt(effects, judged_length(silenced, unchanged))


def test_a_classifier_has_centroids_and_is_refused_a_lens_and_das(folder, tmp_path):
    task = {
        "examples": {"grid": {"a": ["cat", "dog", "mat"], "b": ["sat", "ran"], "n": "0..19"}},
        "prompt": "the {a} {b} {rest}",
        "answer": "'yes' if a == 'cat' else 'no'",
        "keep": "all",
        "counterfactuals": {"c": {"differs_in": "a"}},
        "concepts": {"a": None},
    }
    task["examples"]["columns"] = {"rest": "' '.join(['the'] * n)"}
    models = {"m": {"source": str(folder / "judge"), "layers": [1]}}
    study = {"studyc": 1, "name": "c", "models": models, "tasks": {"t": task}}
    for probe in ({"type": "lens"}, {"type": "das", "from": "c"}):
        with pytest.raises(studyc.StudyError, match="`m` is a classifier, which"):
            run_study(study | {"probes": {"p": probe}}, out=tmp_path)
    run_study(study | {"probes": {"p": {"type": "centroid", "diagnostics": False}}}, out=tmp_path)
    assert studyc.sql(tmp_path, "FROM findings").rows


def test_activations_are_read_on_the_generated_tokens_and_outcomes_are_concepts(folder, tmp_path):
    study = chat_study(
        folder / "m",
        probes={
            "p": {"type": "linear", "fit": "mean_difference", "layers": [2], "predictions": True},
            "c": {"type": "centroid", "layers": [2], "diagnostics": False},
        },
    )
    task = study["tasks"]["t"]
    task |= {
        "read_at": ["mean:output", "mean:user"],
        "answer": "'e'",
        "concepts": {"lettered": None, "odd": "len(output) % 2 == 1"},
    }
    task["measures"]["yes"] = {"classifier": str(folder / "judge"), "label": "yes"}
    task["generate"] |= {"temperature": 0.5, "samples": 2}
    assert studyc.plan(study, out=tmp_path).seconds > 0
    run_study(study, out=tmp_path)
    rows = rows_of(tmp_path, "FROM outputs WHERE sample = 0")
    judge = transformers.pipeline("text-classification", str(folder / "judge"), top_k=None)
    for row in rows:
        [due] = (each["score"] for each in judge([row["output"]])[0] if each["label"] == "YES")
        assert json.loads(row["measures"])["yes"] == pytest.approx(due, abs=1e-5)
    lettered = {row["example"]: str(bool(json.loads(row["measures"])["lettered"])) for row in rows}
    read = studyc.sql(
        tmp_path, "SELECT example, value FROM predictions WHERE concept = 'lettered'"
    ).rows
    assert read
    assert all(lettered[example] == value for example, value in read)
    assert studyc.sql(tmp_path, "SELECT bool_and(kept) FROM examples").rows == [(True,)]
    studyc.report(tmp_path)

    task["generate"] = {"tokens": N_TOKENS}
    found = studyc.activations(study, layer=2, read_at="mean:output", out=tmp_path)
    plain = Plain(folder / "m")
    for row, vector in zip(rows, found, strict=True):
        prompt = plain.prompt(row)
        tokens = [t for t in generated_with_hooks(plain.module, prompt, {}, [], N_TOKENS) if t]
        stream = run_hooked(plain.module, [*prompt, *tokens])[0][Site(2)]
        assert not tokens or vector == pytest.approx(
            stream[len(prompt) :].mean(0).numpy(), abs=1e-3
        )


def test_a_classifiers_labels_are_answers_that_can_be_patched(folder, tmp_path):
    task = {
        "examples": {"grid": {"a": ["cat", "dog", "mat"], "b": ["sat", "ran"]}},
        "prompt": "the {a} {b}",
    }
    task |= {
        "answer": "'yes'",
        "choices": "['yes', 'no', 'maybe']",
        "keep": "all",
        "counterfactuals": {"c": {"differs_in": "a"}},
        "concepts": {"a": None},
    }
    study = {
        "studyc": 1,
        "name": "c",
        "models": {"m": {"source": str(folder / "judge")}},
        "tasks": {"t": task},
    }
    study["interventions"] = {"i": {"type": "patch", "from": "c", "layers": [1]}}
    run_study(study, out=tmp_path)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "judge")
    for text, found in studyc.sql(tmp_path, "SELECT text, logit_difference FROM examples").rows:
        logits = module(**wordpiece_tokenizer()(text, return_tensors="pt")).logits[0]
        assert found == pytest.approx((logits[1] - logits[[0, 2]].logsumexp(0)).item(), abs=1e-4)
    query = "SELECT position, effect FROM intervention_effects"
    [(position, effect)] = studyc.sql(tmp_path, query).rows
    assert (position, math.isfinite(effect)) == ("token:0", True)

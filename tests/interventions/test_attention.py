"""Knockouts, patched patterns, path patching and the attention probe, against plain hooks."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

import studyc
from studyc.models.modules import on_input, on_output
from studyc.steps.tokenize import examples_in
from tests.support.models import byte_tokenizer, save_model, tiny_model
from tests.support.running import run_study

WORDS = [("ab", "x"), ("cd", "y"), ("ef", "zz"), ("gh", "w")]
HEAD = 8


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    module, tokenizer = tiny_model("llama").requires_grad_(False), byte_tokenizer()
    folder = save_model(tmp_path_factory.mktemp("attention"), module, tokenizer)
    module.config._attn_implementation = "eager"
    return folder, module, lambda text: torch.tensor([tokenizer(text).input_ids])


def study_of(folder, probes=None, interventions=None, **task):
    task = {
        "examples": {"rows": [{"a": a, "b": b} for a, b in WORDS]},
        "prompt": "<{a}:{b}>",
        "answer": "'p'",
        "foil": "'q'",
        "spelling": "exact",
        "keep": "all",
        "counterfactuals": {"other": {"set": {"a": "'mn'"}}, "short": {"set": {"b": "'v'"}}},
    } | task
    study = {
        "studyc": 1,
        "name": "t",
        "models": {"m": {"source": str(folder)}},
        "tasks": {"t": task},
    }
    return study | {"probes": probes or {}, "interventions": interventions or {}}


def effects_of(world, out, **keys):
    run = run_study(study_of(world[0], interventions={"i": keys}), out=out)
    query = "SELECT layer, site, effect, n_examples FROM intervention_effects"
    return {row[:2]: row[2:] for row in studyc.sql(run.folder, query).rows}


def margin(world, ids, *hooks):
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook)
        logits = world[1](ids).logits[0, -1]
    return (logits[world[2]("p")] - logits[world[2]("q")]).item()


def test_a_knockout_equals_a_mask_before_the_softmax(world, tmp_path):
    effects = effects_of(
        world,
        tmp_path,
        type="knockout",
        to=["a", "token:0"],
        layers=[1],
        sites=["all_patterns", "pattern:2"],
    )
    for site, heads in (("all_patterns", slice(None)), ("pattern:2", 2)):

        def mask(_, arguments, named, heads=heads):
            blocked = named["attention_mask"].expand(-1, 4, -1, -1).clone()
            blocked[:, heads, -1, :3] = -torch.inf
            return arguments, named | {"attention_mask": blocked}

        attention = world[1].model.layers[1].self_attn
        expected = [
            margin(world, ids, attention.register_forward_pre_hook(mask, with_kwargs=True))
            - margin(world, ids)
            for ids in (world[2](f"<{a}:{b}>") for a, b in WORDS)
        ]
        assert abs(np.mean(expected)) > 1e-3
        assert effects[1, site][0] == pytest.approx(np.mean(expected), abs=1e-5)


def test_a_patched_pattern_mixes_the_examples_values_and_needs_equal_lengths(world, tmp_path):
    effects = effects_of(
        world, tmp_path, type="patch", sites="pattern:2", layers=[1], at="all", **{"from": "short"}
    )
    attention, expected = world[1].model.layers[1].self_attn, []
    for a, b in (pair for pair in WORDS if len(pair[1]) == 1):
        pattern = world[1](world[2](f"<{a}:v>"), output_attentions=True).attentions[1][0, 2]
        values = []

        def mix(mixed, pattern=pattern, values=values):
            mixed[0, :, 2 * HEAD : 3 * HEAD] = pattern @ values[0][0, :, HEAD:]  # of its group

        hooks = (
            on_output(attention.v_proj, values.append),
            attention.o_proj.register_forward_pre_hook(lambda _, x, mix=mix: mix(x[0])),
        )
        ids = world[2](f"<{a}:{b}>")
        expected.append(margin(world, ids, *hooks) - margin(world, ids))
    assert effects[1, "pattern:2"] == (pytest.approx(np.mean(expected), abs=1e-5), 3)


@pytest.mark.parametrize("receiver", [None, (2, "query:1"), (3, "value:0"), (1, "mlp")])
def test_path_patching_freezes_heads_and_recomputes_mlps(world, tmp_path, receiver):
    into = [dict(zip(("layer", "site"), receiver, strict=True))] if receiver else "logits"
    effects = effects_of(
        world, tmp_path, type="patch", sites="head:3", at="all", into=into, **{"from": "other"}
    )
    last_sender = {None: 3, "query:1": 1, "value:0": 2, "mlp": 1}[receiver and receiver[1]]
    assert sorted(layer for layer, _ in effects) == list(range(last_sender + 1))
    blocks = world[1].model.layers
    module, columns = {
        None: (blocks[3], slice(None)),
        "query:1": (blocks[2].self_attn.q_proj, slice(HEAD, 2 * HEAD)),
        "value:0": (blocks[3].self_attn.v_proj, slice(HEAD)),
        "mlp": (blocks[1].mlp, slice(None)),
    }[receiver and receiver[1]]

    def heads_of(ids):
        seen = []
        margin(
            world,
            ids,
            *(on_input(b.self_attn.o_proj, lambda x: seen.append(x) or x) for b in blocks),
        )
        return seen

    for sender in range(last_sender + 1):
        expected = []
        for a, b in WORDS:
            ids, received = world[2](f"<{a}:{b}>"), []
            frozen = heads_of(ids)
            frozen[sender][..., 3 * HEAD :] = heads_of(world[2](f"<mn:{b}>"))[sender][
                ..., 3 * HEAD :
            ]
            freezing = (
                on_input(k.self_attn.o_proj, lambda _, z=z: z)
                for k, z in zip(blocks, frozen, strict=True)
            )
            margin(world, ids, *freezing, on_output(module, received.append))

            def receive(output, received=received):
                output[..., columns] = received[0][..., columns]

            expected.append(margin(world, ids, on_output(module, receive)) - margin(world, ids))
        assert abs(np.mean(expected)) > 1e-4
        assert effects[sender, "head:3"][0] == pytest.approx(np.mean(expected), abs=2e-5)


def test_attention_scores_equal_sums_of_the_models_own_weights(world, tmp_path):
    probe = {
        "type": "attention",
        "to": ["all:a#1", "previous", "duplicate", "induction"],
        "layers": [2],
    }
    study = study_of(world[0], {"p": probe}, prompt="<{a}:{b}{a}", read_at="each:a")
    folder = run_study(study, out=tmp_path).folder
    query = "SELECT target, list(score ORDER BY site) FROM attention_scores GROUP BY ALL"
    expected = {target: [] for target in probe["to"]}
    for a, b in WORDS:
        weights = world[1](world[2](f"<{a}:{b}{a}"), output_attentions=True).attentions[2][0]
        keys = {
            "all:a#1": ([1, 2], [1, 2]),
            "previous": ([-3], [-2]),
            "duplicate": ([1], [2]),
            "induction": ([2], [3]),
        }
        for target, (first, second) in keys.items():
            expected[target].append(
                (weights[:, -2, first].sum(1) + weights[:, -1, second].sum(1)) / 2
            )
    for target, scores in studyc.sql(folder, query).rows:
        np.testing.assert_allclose(scores, torch.stack(expected.pop(target)).mean(0), atol=1e-5)
    assert not expected


def test_a_target_that_no_token_has_gets_a_reason(world, tmp_path):
    folder = run_study(
        study_of(world[0], {"p": {"type": "attention", "to": "induction"}}), out=tmp_path
    ).folder
    [(verdict, reason)] = studyc.sql(folder, "SELECT verdict, reason FROM findings").rows
    assert verdict == "inconclusive"
    assert "could attend to induction" in reason


def test_random_tokens_enter_as_ids_that_recur_and_are_not_special(world, tmp_path):
    examples = {"random_tokens": {"n": 30, "length": 40}}
    study = study_of(
        world[0],
        {"p": {"type": "attention"}},
        examples=examples,
        prompt="={tokens}-{tokens}",
        counterfactuals={},
    )
    [step] = (s.step for s in studyc.plan(study, out=tmp_path).steps if s.step.kind == "tokenize")
    encoded = examples_in(step.compute())
    for example in encoded:
        assert example.fields == (range(1, 41), range(42, 82))
        assert example.prompt[1:41] == example.prompt[42:]
        assert len(set(example.prompt[1:41]) - {0}) == 40
    assert len({example.prompt for example in encoded}) == 30


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "knockout", "to": "c"}, "has no field `c`"),
        ({"type": "knockout", "to": "a", "sites": "heads"}, "no attention to block"),
        ({"type": "knockout", "to": "mean:a"}, "no attention goes to"),
        ({"type": "knockout", "to": "a", "at": "mean:b"}, "have no mean"),
        ({"type": "ablate", "into": "logit"}, "no receiver"),
        ({"type": "ablate", "into": [{"layer": 1, "site": "head:0"}]}, "reads no residual stream"),
        ({"type": "ablate", "into": "logits", "path": "direct"}, "no meaning beside `into`"),
        ({"type": "ablate", "into": "logits", "sites": "keys", "window": 2}, "would undo"),
        ({"type": "ablate", "into": [{"layer": 9, "site": "mlp"}]}, "no layer 9"),
        ({"type": "ablate", "into": [{"layer": 1, "site": "key:2"}]}, "no site `key:2`"),
        ({"type": "ablate", "into": [{"layer": 1, "site": "mlp"}], "layers": [2]}, "comes before"),
    ],
)
def test_mistakes_are_named_before_the_model_runs(world, tmp_path, keys, message):
    with pytest.raises(studyc.UserError, match=message):
        studyc.plan(study_of(world[0], interventions={"i": keys}), out=tmp_path)

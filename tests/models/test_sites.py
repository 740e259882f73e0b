"""Every site of every family, read and changed, against plain hooks on single prompts."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.edits import Edit, intervene
from studyc.core.featurizers import Subspace
from studyc.core.sites import PARTS_BY_HEAD, PATTERNS, WHOLE_PARTS, Site, part_of, sites_named
from studyc.errors import UserError
from studyc.models.anatomy import ANATOMIES
from studyc.models.language_model import LanguageModel
from studyc.models.queries import Query
from tests.models.hooks import NORMS_AFTER, run_hooked
from tests.support.models import tiny_of_family
from tests.support.planted import orthonormal


def every_site(model):
    """But for the patterns, which no plain hook can see. They have tests of their own."""
    extents = model.network.extents
    parts = extents.keys() - PATTERNS
    names = [name for name in (*WHOLE_PARTS, *PARTS_BY_HEAD) if part_of(name) in parts]
    return sites_named(names, range(len(model.network.blocks)), extents)


def queries_for(model, position):
    """Of unequal lengths, with a common opening."""
    contexts = [(5, 6, 7, 8, *range(20 + n, 20 + 2 * n)) for n in (1, 2, 4, 5)]
    queries = [Query(context, (9,), position) for context in contexts]
    return [replace(query, mask=2) for query in queries] if model.network.is_encoder else queries


@pytest.mark.parametrize("kind", ANATOMIES)
def test_each_site_equals_plain_hooks(kind):
    model = LanguageModel(module := tiny_of_family(kind))
    queries, sites = queries_for(model, (0, 4, range(1, 5))), every_site(model)
    queries.append(replace(queries[1], positions=(5, range(4, 6), 2)))
    seen = []
    for batch in model.capture(queries, sites, score=False):
        for row, index in enumerate(batch.members):
            expected, _ = run_hooked(module, queries[index].tokens)
            assert set(expected) == set(sites)
            for site, found in batch.activations.items():
                means = [expected[site][list(span)].mean(0) for span in queries[index].spans]
                np.testing.assert_allclose(found[row], torch.stack(means), atol=2e-4, rtol=1e-3)
                assert found.shape[2] == model.network.extents[site.part].width
        seen += batch.members
        for layer in (0, 1) if kind not in NORMS_AFTER else ():
            before = Site(layer - 1) if layer else Site(-1, "embeddings")
            parts = before, Site(layer, "attention"), Site(layer, "mlp")
            total = sum(batch.activations[part] for part in parts)
            np.testing.assert_allclose(total, batch.activations[Site(layer)], atol=1e-4)
    assert sorted(seen) == list(range(5))


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "phi3", "modernbert", "llama"])
def test_queries_keys_and_values_are_what_attention_is_given(kind, monkeypatch):
    """At the first position, which a rotary encoding does not turn."""
    model, given = LanguageModel(tiny_of_family(kind)), []
    attend = torch.nn.functional.scaled_dot_product_attention

    def recorded(*args, **options):
        given.append(args[:3])
        return attend(*args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", recorded)
    sites = sites_named(["queries", "keys", "values"], [1], model.network.extents)
    [batch] = model.capture([Query((5, 6, 7), (), (0,))], sites, score=False)
    for site, found in batch.activations.items():
        heads = given[-1][("query", "key", "value").index(site.part)][0, :, 0]
        repeats = len(heads) // model.network.extents[site.part].heads
        np.testing.assert_allclose(found[0, 0], heads[site.head * repeats], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "norm"), [("gpt2", "ln_2"), ("gemma2", "pre_feedforward_layernorm")]
)
def test_the_stream_midway_is_what_the_mlps_norm_is_given(kind, norm):
    model, given = LanguageModel(tiny_of_family(kind)), []
    getattr(model.network.blocks[0], norm).register_forward_pre_hook(lambda _, x: given.append(x))
    sites = [Site(0, "residual_mid"), Site(1)]
    [batch] = model.capture([Query((5, 6, 7), (), (2,))], sites, score=False)
    np.testing.assert_allclose(batch.activations[sites[0]][0, 0], given[-1][0][0, 2], atol=1e-5)


@pytest.mark.parametrize("position", [3, range(2, 5)])
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "gemma2", "opt", "bloom", "roberta"])
def test_an_edit_of_each_site_equals_plain_hooks(kind, position):
    model, rng = LanguageModel(module := tiny_of_family(kind)), np.random.default_rng(0)
    queries, edits = queries_for(model, (position,))[:2], []
    for site in (site for site in every_site(model) if site.head < 2):
        basis = orthonormal(rng, model.network.extents[site.part].width, 3).astype("f")
        edits.append(Edit(site, Subspace(basis), 3 * rng.normal(size=(2, 3)).astype("f")))
    path, measures = intervene(model, queries, edits)
    assert path == ("plain" if kind in ("bloom", "roberta") else "resumed")

    moved = 0
    for edit, scores in zip(edits, measures[1:, :, 0], strict=True):
        for index, query in enumerate(queries):

            def change(site, vectors, edit=edit, index=index):
                if site == edit.site:
                    at, basis = list(queries[index].spans[0]), torch.tensor(edit.featurizer.basis)
                    lacking = torch.tensor(edit.features[index]) - vectors[at].mean(0) @ basis
                    vectors[at] += basis @ lacking

            expected = run_hooked(module, query.tokens, change)[1][query.scored[0], 9].item()
            assert scores[index] == pytest.approx(expected, abs=1e-3), edit.site
            moved += abs(expected - measures[0, index, 0]) > 0.005
    assert moved > len(edits) / 2


def test_an_encoder_is_wrong_without_its_mask_and_then_runs_each_prompt_alone():
    model = LanguageModel(module := tiny_of_family("bert"))
    queries = queries_for(model, (1,))
    assert [batch.path for batch in model.capture(queries, [Site(1)], score=False)] == ["plain"]

    def unmasked(_, args, options):
        return args, options | {"attention_mask": None}

    module.register_forward_pre_hook(unmasked, with_kwargs=True)
    assert {batch.path for batch in model.capture(queries, [Site(1)], score=False)} == {"single"}


def test_queries_of_the_same_tokens_share_a_pass():
    model, shapes = LanguageModel(module := tiny_of_family("bert")), []
    module.get_input_embeddings().register_forward_hook(lambda _, ids, x: shapes.append(x.shape))
    list(model.capture([Query((5, 6, 7, 8), (), (at,)) for at in range(4)], [Site(1)], score=False))
    assert shapes == [(1, 4, 32)]


def test_a_site_that_the_pass_never_reaches_is_refused():
    module = tiny_of_family("bloom")
    for block in module.transformer.h:
        block.mlp.pretraining_tp, block.mlp.slow_but_exact = 2, True  # multiplies by hand
    with pytest.raises(UserError, match="never reaches `neurons`"):
        list(
            LanguageModel(module).capture(
                [Query((5,), (), (0,))], [Site(0, "neurons")], score=False
            )
        )

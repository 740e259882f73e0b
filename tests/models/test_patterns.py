"""Attention weights, against those that transformers gives and against masks of its own."""

import pytest
import torch

from studyc.core.sites import PATTERN_WIDTH, Site
from studyc.errors import UserError
from studyc.models.anatomy import ANATOMIES
from studyc.models.language_model import LanguageModel
from studyc.models.queries import Query
from studyc.models.runner import read_attention
from tests.support.models import tiny_model, tiny_of_family

PROMPTS = [(5, 6, 7, 8, 9, 10), (5, 6, 11), (12,)]


@pytest.mark.parametrize("family", ANATOMIES)
def test_weights_equal_those_of_the_models_own_eager_attention(family):
    model, read = LanguageModel(tiny_of_family(family)), {}
    read_attention(model, PROMPTS, [0, 1], lambda *where: read.update({where[:2]: where[2]}))
    [captured] = model.capture(
        [Query(PROMPTS[0], positions=(4,))], [Site(1, "pattern", 2)], score=False
    )
    eager = tiny_of_family(family)
    eager.config._attn_implementation = "eager"
    for index, prompt in enumerate(PROMPTS):
        expected = eager(torch.tensor([prompt]), output_attentions=True).attentions
        for layer in (0, 1):
            torch.testing.assert_close(read[index, layer], expected[layer][0], atol=1e-5, rtol=0)
    vector = torch.tensor(captured.activations[Site(1, "pattern", 2)][0, 0])
    torch.testing.assert_close(vector[:6], read[0, 1][2, 4], atol=1e-5, rtol=0)
    assert not vector[6:].any()


def test_only_the_layers_that_are_read_leave_the_fused_kernel():
    model = LanguageModel(tiny_model("llama"))
    with torch.profiler.profile() as profile:
        read_attention(model, PROMPTS[:1], [1, 3], lambda *_: None)
    calls = {event.key: event.count for event in profile.key_averages()}
    assert calls["aten::scaled_dot_product_attention"] == 2


def test_a_site_refuses_more_tokens_than_it_has_coordinates():
    model = LanguageModel(tiny_model("gpt2"))
    with pytest.raises(UserError, match=f"at most {PATTERN_WIDTH} tokens"):
        list(model.capture([Query((5,) * 600, positions=(3,))], [Site(0, "pattern")], score=False))
    read_attention(model, [(5,) * 600], [0], lambda *_: None)

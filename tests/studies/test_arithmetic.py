"""The shipped arithmetic study, held to the facts that the paper states."""

from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest

import studyc
from studyc.models.adapters import locate
from studyc.models.tokens import Tokenizer
from studyc.planning.checking import check_study

pytestmark = pytest.mark.slow

STUDIES = Path(__file__).parents[2] / "studies"


@pytest.fixture(scope="module")
def paper():
    return check_study(STUDIES / "arithmetic.yaml")


def test_the_plan_counts_the_papers_cells_without_its_models(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=OSError("offline")))
    assert studyc.plan(STUDIES / "arithmetic.yaml", out=tmp_path).cells == 4860


@pytest.mark.parametrize(
    ("task", "total", "lists", "core"),
    [
        ("addition", 51, 20, "a b answer ans_units ans_tens carry_units"),
        (
            "multiplication",
            57,
            26,
            "a_units a_tens b_units partial_product_units carry_units ans_units",
        ),
    ],
)
def test_the_concepts_and_their_lists(paper, task, total, lists, core):
    concepts = paper.study.tasks[task].concepts.values()
    assert (len(concepts), sum(bool(concept.related) for concept in concepts)) == (total, lists)
    assert sorted(len(concept.joint) for concept in concepts if concept.joint) == [2] * 6 + [3] * 4
    assert set(paper.study.tasks[task].concepts_among(("tag:core",))) == set(core.split())
    assert all(set(concept.tags) - {"core"} for concept in concepts if concept.related)


def column(paper, task, name):
    coding = paper.datasets[task].concepts[name]
    return coding.positions[coding.codes]


def test_the_running_example(paper):
    expected = {
        "a_units": 3,
        "a_tens": 2,
        "b_units": 7,
        "partial_product_units": 21,
        "carry_units": 2,
        "ans_units": 1,
        "answer": 391,
        "a_units__b_units": 37,
    }
    assert {name: column(paper, "multiplication", name)[2317] for name in expected} == expected
    assert (
        paper.datasets["multiplication"].prompts["default"].texts[2317]
        == "Output ONLY a number. 23*17="
    )


def test_the_numbers_of_values(paper):
    assert len(paper.datasets["addition"].concepts["answer"].labels) == 199
    assert len(paper.datasets["addition"].concepts["column_sum_tens"].labels) == 19
    assert len(paper.datasets["multiplication"].concepts["partial_product_units"].labels) == 37
    assert paper.datasets["multiplication"].concepts["ans_magnitude_tier"].labels == tuple("01234")


@pytest.mark.parametrize(
    ("task", "top"), [("addition", "carry_tens"), ("multiplication", "running_sum_hundreds")]
)
def test_the_written_algorithm_gives_the_answer(paper, task, top):
    units, tens, hundreds = (
        column(paper, task, n) for n in ("running_sum_units", "running_sum_tens", top)
    )
    np.testing.assert_array_equal(
        units % 10 + 10 * (tens % 10) + 100 * hundreds, column(paper, task, "answer")
    )


def test_the_small_study_has_the_same_concepts(paper):
    for name, task in check_study(STUDIES / "arithmetic-small.yaml").study.tasks.items():
        assert task.concepts == paper.study.tasks[name].concepts


@pytest.mark.hub
def test_the_single_token_limits():
    """GPT-J has GPT-2's tokenizer, and all sizes of Pythia share one."""
    numbers, single = range(99 * 99 + 1), []
    for source, limit in (("openai-community/gpt2", 520), ("EleutherAI/pythia-160m", 530)):
        encoded = Tokenizer(locate(source)).encode(
            ["Output ONLY a number. 2*3="] * len(numbers), {}, list(map(str, numbers))
        )
        single.append(np.array([len(example.answer) == 1 for example in encoded]))
        assert single[-1].argmin() - 1 == limit
    products = np.outer(range(100), range(100))
    both = (single[0] & single[1])[products]
    assert both.sum() == 3224
    # Llama 3's tokenizer, which is gated, has a token for every number up to 999 and for no other.
    assert (both & (products < 1000)).sum() == 3023

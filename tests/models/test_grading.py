"""What counts as the answer, on real models and against their own logits."""

import pytest
import torch
import transformers

import studyc
from studyc.steps.number_ends import NumberEnds
from tests.support.models import byte_tokenizer, save_model, tiny_model
from tests.support.running import changed, run_study

pytestmark = pytest.mark.slow
PYTHIA, DISTILGPT2 = "EleutherAI/pythia-70m", "distilbert/distilgpt2"


def study_of(model, rows, **task):
    task = {"examples": {"rows": rows}, "prompt": "{text}", "answer": "right", "keep": "all"} | task
    return {"studyc": 1, "name": "s", "models": {"m": {"source": str(model)}}, "tasks": {"t": task}}


def column(study, folder, name, table="examples", order="example"):
    query = f"SELECT {name} FROM {table} ORDER BY {order}"
    return [value for (value,) in studyc.sql(run_study(study, out=folder).folder, query).rows]


@pytest.mark.hub
def test_no_space_is_put_after_an_elision_a_dot_or_chinese(tmp_path):
    cases = [("Il est tombé dans l'", "eau", "air"), ("name = os.", "path", "environ")]
    cases += [("中国的首都是", "北京", "上海")]
    rows = [dict(zip(("text", "right", "wrong"), case, strict=True)) for case in cases]
    margins = column(study_of(PYTHIA, rows, foil="wrong"), tmp_path, "logit_difference")
    assert margins == pytest.approx([0.48, -0.17, 3.07], abs=0.01)


@pytest.mark.hub
def test_a_number_that_goes_on_is_wrong_and_a_chinese_word_ends_anywhere(tmp_path):
    cases = [("x = 12.5; " * 3 + "x =", "12"), ("cost 12,000; " * 3 + "cost", "12")]
    cases += [("It is 12. " * 4 + "It is", "12"), ("中大人" * 4 + "中", "大")]
    rows = [{"text": text, "right": right} for text, right in cases]
    assert column(study_of(DISTILGPT2, rows), tmp_path, "correct") == [False, False, True, True]


@pytest.mark.hub
def test_a_number_that_goes_on_into_another_listed_answer_is_correct(tmp_path):
    rows = [{"text": "x = 12.5; " * 3 + "x =", "right": ["12", "12.5"]}]
    assert column(study_of(DISTILGPT2, rows), tmp_path, "correct") == [True]


@pytest.mark.hub
def test_a_full_stop_at_the_end_of_the_context_ends_a_number(tmp_path):
    rows = [{"text": " is 12." * 340 + " 12. is", "right": "12"}]  # 1,024 tokens with the answer
    assert column(study_of(DISTILGPT2, rows), tmp_path, "correct") == [True]


@pytest.mark.hub
def test_feeding_the_usual_stop_saves_passes_and_changes_no_grade(tmp_path, monkeypatch):
    endings = [". ", ". ", ".5; ", ",000; ", "; "]
    rows = [{"text": f"x = {n}{e}" * 3 + "x =", "right": n} for n in range(10, 22) for e in endings]
    rows += [{"text": "x = 12. " * 3 + "x =", "right": wrong} for wrong in (13, "twelve")]
    read_on, plain = [], NumberEnds._predict
    monkeypatch.setattr(NumberEnds, "_predict", lambda e, q: read_on.append(len(q)) or plain(e, q))

    def grades(folder):
        return column(study_of(DISTILGPT2, rows), tmp_path / folder, "(correct, predicted)")

    expected = grades("plain")
    n_in_plain = sum(read_on)
    monkeypatch.setattr("studyc.steps.number_ends._WORTH_A_SAMPLE", len(rows))
    read_on.clear()
    assert grades("fed") == expected
    assert [correct for correct, _ in expected[:5]] == [True, True, False, False, True]
    assert 0 < sum(read_on[1:]) < n_in_plain / 2  # the first pass is the sample's

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as killed:
        killed.setattr("studyc.steps.capture._Run.follow_spelling", interrupt)
        with pytest.raises(KeyboardInterrupt):
            grades("killed")
    read_on.clear()
    assert (grades("killed"), sum(read_on)) == (expected, 0)


def test_an_answer_is_correct_if_it_is_likelier_than_each_foil(random_model, tmp_path):
    options, texts = "abcd", [f"{a}{b}" for a in "pqrstuvw" for b in "pqrstuvw"]
    module = transformers.AutoModelForCausalLM.from_pretrained(random_model)
    encode = byte_tokenizer().encode
    with torch.no_grad():
        logits = module(torch.tensor(list(map(encode, texts)))).logits[:, -1, encode(options)]
    assert ((logits.argmax(1) == 0) & (logits.softmax(1)[:, 0] < 0.5)).any()
    rows = [{"text": text, "right": "a", "wrong": list("bcd")} for text in texts]
    study = study_of(random_model, rows, foil="wrong", spelling="exact")
    assert column(study, tmp_path, "correct") == (logits.argmax(1) == 0).tolist()
    assert column(study, tmp_path, "chance", "accuracy", "1") == [0.25]


def test_an_answer_may_be_computed_from_a_column_of_its_own_name(random_model):
    rows = [{"text": "Pick", "choices": ["x", "yes"], "answer": 1}]
    [sample] = studyc.plan(study_of(random_model, rows, answer="choices[answer]")).tokens
    assert sample["answer_tokens"] == [" yes"]


@pytest.mark.hub
def test_each_tries_every_token_of_fields_of_unequal_lengths(tmp_path):
    places = {"key": "door", "book": "lamp", "car": "gate", "road": "old mill"}
    rows = [
        {"text": f"The {noun}s near the {place}", "other": f"The {noun} near the {place}"}
        for noun, place in places.items()
    ]
    task = {"answer": "'are'", "foil": "'is'", "counterfactuals": {"c": {"set": {"text": "other"}}}}
    study = changed(study_of(DISTILGPT2, rows, **task), "models.m.layers", [0])
    study["interventions"] = {"p": {"type": "patch", "from": "c", "at": "each"}}
    effects = column(study, tmp_path, "(position, effect)", "intervention_effects", "effect")
    assert effects[0] == ("first:text+1", pytest.approx(-7.12, abs=0.01))


@pytest.mark.hub
def test_generation_stops_at_an_end_token_whose_id_is_0(tmp_path):
    topics = ["sort", "map", "zip", "min", "max", "sum", "len", "any", "all", "set"]
    rows = [{"topic": topic, "tone": tone} for topic in topics for tone in ("Just", "Please")]
    task = {"examples": {"rows": rows}, "prompt": "A:\n\n{tone} use {topic}. Hope this helps.\n\n"}
    study = study_of(PYTHIA, rows) | {"tasks": {"t": task | {"concepts": {"tone": None}}}}
    steer = {"type": "steer", "toward": "Please", "scales": [1], "generate": 6, "part": "all"}
    study["interventions"] = {"push": steer | {"layers": [3]}}
    texts = column(study, tmp_path, "text", "generations", "1")
    assert "<|endoftext|>" in texts
    assert not any(text.partition("<|endoftext|>")[2] for text in texts)


@pytest.fixture
def with_long_rows(tmp_path):
    model = save_model(tmp_path / "model", tiny_model("gpt2-short"), byte_tokenizer())
    texts = ["short", "x" * 60 + "end", "brief", "y" * 50]
    return study_of(model, [{"text": text, "right": "a"} for text in texts], prompt="Q:{text}?")


def test_rows_that_are_too_long_are_counted_and_named(with_long_rows):
    with pytest.raises(studyc.UserError, match=r"2 of 4 examples .* rows 2(,| and) 4") as refusal:
        studyc.plan(with_long_rows)
    assert "`too_long`" in refusal.value.hint


@pytest.mark.parametrize(("policy", "kept"), [("skip", [1, 0, 1, 0]), ("truncate", [1, 1, 1, 1])])
def test_rows_that_are_too_long_are_skipped_or_cut(policy, kept, with_long_rows, tmp_path):
    study = changed(with_long_rows, "tasks.t.too_long", policy)
    assert column(study, tmp_path / "run", "kept") == kept


def test_a_cut_keeps_the_template_and_the_end_that_the_answer_follows(with_long_rows):
    study = changed(with_long_rows, "tasks.t.too_long", "truncate")
    del study["tasks"]["t"]["examples"]["rows"][0]
    [sample] = studyc.plan(study).tokens
    assert "".join(sample["prompt_tokens"]) == "Q:" + "x" * 40 + "end?"

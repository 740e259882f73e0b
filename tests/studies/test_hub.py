import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import studyc
from tests.support import write_study

SOURCE = "HuggingFaceTB/SmolLM2-135M"


@pytest.mark.hub
def test_grading_agrees_with_generation_on_a_real_model(tmp_path):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    study = {
        "studyc": 1,
        "name": "real",
        "models": {"smol": {"source": SOURCE, "layers": [20], "dtype": "float32"}},
        "tasks": {
            "days": {
                "examples": {
                    "grid": {"i": "0..6"},
                    "columns": {"x": "days[i]", "y": "days[(i + 1) % 7]"},
                },
                "constants": {"days": days},
                "prompt": "The days go on: {x}, {y},",
                "answer": "days[(i + 2) % 7]",
                "concepts": {"i": None},
            },
            "sums": {
                "examples": {"grid": {"a": [1, 7, 10, 38], "b": [2, 5, 10, 47]}},
                "prompt": "2 + 2 = 4\n9 + 3 = 12\n{a} + {b} =",
                "answer": "a + b",
                "concepts": {"a": None},
            },
        },
        "probes": {"p": {"type": "centroid"}},
    }
    folder = studyc.run(write_study(tmp_path, study), out=tmp_path, device="cpu").folder
    model = AutoModelForCausalLM.from_pretrained(SOURCE, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(SOURCE)
    examples = studyc.sql(folder, "SELECT text, answer, correct FROM examples").rows
    for text, answer, correct in examples:
        ids = model.generate(
            **tokenizer(text, return_tensors="pt"), max_new_tokens=5, do_sample=False
        )
        written = tokenizer.decode(ids[0])[len(text) :].removeprefix(" ")
        assert correct == (written.startswith(answer) and not written[len(answer)].isalnum()), text
    assert {correct for *_, correct in examples} == {True, False}
    assert studyc.sql(folder, "SELECT DISTINCT path FROM passes").rows == [("packed",)]
    assert studyc.sql(folder, "SELECT len(revision) FROM models").rows == [(40,)]

import pytest

import studyc
from benchmarks.oversized import CASES, SOUND, STUDY, write_case
from studyc.analyses.circuit.options import EDGES
from studyc.core.registry import plugins
from studyc.spec import limits
from studyc.spec.expressions import Expression
from tests.support.running import changed, write_study
from tests.support.studies import built_study

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_a_study_past_a_limit_is_refused_by_that_limit(tmp_path, name):
    limit = CASES[name][0]
    with pytest.raises(studyc.UserError, match=f"the limit of {limit.most:,} {limit.of}"):
        studyc.check(write_case(name, tmp_path))
    for file in tmp_path.iterdir():
        file.unlink()  # pytest would keep half a gigabyte


def test_every_limit_has_a_case_and_the_cases_start_from_a_sound_study(tmp_path):
    stated = {limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)}
    stated |= {limit for plugin in plugins() for limit in plugin.limits}
    # Only a model says how many edges there are, so the tests of circuits have that case.
    assert {limit for limit, _ in CASES.values()} == stated - {EDGES}
    assert studyc.check(write_study(tmp_path, STUDY.format_map(SOUND))) == []


def test_cells_are_counted_again_once_a_models_layers_are_known(built_model, monkeypatch):
    study = changed(built_study(built_model), "models.built.layers", "all")
    monkeypatch.setattr(limits, "CELLS", limits.Limit(4, "cells", ""))
    assert studyc.plan(study).cells == 4
    monkeypatch.setattr(limits, "CELLS", limits.Limit(3, "cells", ""))
    studyc.check(study)
    with pytest.raises(studyc.StudyError, match="limit of 3 cells"):
        studyc.plan(study)


@pytest.mark.parametrize(
    "text",
    [
        "f'{a:03d}|{a / 4:.{a}f}|{word:>6}'",
        "'-'.join(sorted(word)) + word.replace('a', 'oo', 1)",
        "round(a / 7, 2) + round(a * 17, -1) + round(a / 2)",
        "(-2) ** a + 2 ** -a + 1 ** 10 ** 9 + a % -2",
    ],
)
def test_the_guarded_operations_are_pythons(text):
    values = {"a": 3, "word": "banana"}
    assert Expression(text)(values) == eval(text, {}, values)


def test_a_format_cannot_reach_into_objects():
    with pytest.raises(ValueError, match="format"):
        Expression("f'{a:{spec}}'")({"a": 1, "spec": "}{0.__class__"})

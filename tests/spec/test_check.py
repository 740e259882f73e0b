import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

import studyc
from studyc.spec.composing import thresholds_model
from studyc.spec.loading import load_study
from tests.support.running import Text, write_study

STUDIES = Path(__file__).parents[2] / "studies"
GOOD = Text("""\
studyc: 1
name: sums
models:
  m:
    source: some/model
    layers: [1, 2]
tasks:
  add:
    examples:
      grid: {a: 0..39, b: 0..39}
    prompt: "{a}+{b}="
    answer: a + b
    concepts:
      a: {related: [units]}
      units: a % 10
probes:
  geometry:
    type: centroid
""")


def errors_of(tmp_path, text):
    with pytest.raises(studyc.StudyError) as caught:
        studyc.check(write_study(tmp_path, text))
    return [found for found in caught.value.diagnostics if found.severity == "error"]


def test_every_error_comes_at_once_with_its_place_and_a_hint(tmp_path):
    text = (
        GOOD.replace("layers:", "layres:")
        .replace("[units]", "[unit]")
        .replace("{b}=", "{bb}=")
        .replace("      units: a % 10\n", "      units: a % 10\n      x: y + 1\n      y: x\n")
    )
    found = [
        (e.position.line, e.position.column, e.message, e.hint) for e in errors_of(tmp_path, text)
    ]
    assert found[:3] == [
        (6, 5, "unknown key `layres`", "did you mean `layers`?"),
        (11, 13, "`{bb}` is no column", "did you mean `b`?"),
        (14, 21, "unknown concept `unit`", "did you mean `units`?"),
    ]
    [(line, _, message, _)] = found[3:]
    assert line in (16, 17)
    assert "x → y" in message


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("studyc: 1\n", "", "begin the file with `studyc: 1`"),
        ("studyc: 1", "studyc: 2", "unknown format version"),
        ("name: sums", "name: ../up", "cannot name a folder"),
        ("name: sums", "name: sums\nname: other", "duplicate key `name`, first given on line 2"),
        ("type: centroid", "type: centriod", "did you mean `centroid`?"),
        ("type: centroid", "typ: centroid", "did you mean `type`?"),
        ("type: centroid", "type: centroid\n    concepts: [unts]", "did you mean `units`?"),
        ("type: centroid", "type: centroid\n    layers: [3]", "reads layer 3"),
        ("type: centroid", "type: centroid\n    models: [n]", "unknown model `n`"),
        ("[1, 2]", "[1, 1]", "listed twice"),
        ("[1, 2]", "[-1]", "greater than or equal to 0"),
        ("source: some/model", "source: ./nowhere", "there is no folder"),
        ("source: some/model", "activations: none.npz", "there is no file"),
        ("0..39, b", "39..0, b", "write `0..39`"),
        ("0..39, b: 0..39", "0..9999, b: 0..9999", "passes the limit"),
        ("grid: {a: 0..39, b: 0..39}", "file: none.csv", "cannot read"),
        ('"{a}+{b}="', "{a}+{b}=", "needs quotes"),
        ('"{a}+{b}="', "Add {a} to #{b}", "holds a `#`"),
        ('"{a}+{b}="', '"{a"', "literal brace"),
        ('"{a}+{b}="', "hello", "has no field"),
        ("answer: a + b", "answer: a + c", "unknown name `c`"),
        ("answer: a + b", "keep: correct", "needs an answer"),
        ("answer: a + b", "answer: a + b\n    read_at: field:c", "has no field `c`"),
        ("answer: a + b", "answer: a + b\n    read_at: first", "is no position"),
        ("a % 10", "a // b", "example 1 (a=0, b=0): ZeroDivisionError"),
        ("a % 10", "a / 10", "`kind`"),
        ("a % 10", "mx(a, b)", "did you mean `max`?"),
        ("a % 10", "open('f')", "unknown function `open`"),
        ("a % 10", "a.__class__", "unknown method"),
        ("a % 10", "{value: a % 10, related: [units]}", "related to itself"),
        ("a % 10", "{value: a % 10, order: [0, 1]}", "its `order` lacks `2`"),
        ("a % 10", "{value: a / 3, kind: continuous}", "`units` is continuous"),
        ("a % 10", "{value: a, bins: [0, 5, 10]}", "lie outside its `bins`"),
        ("units: a % 10", "units: a % 10\n      b: a + 1", "cannot be redefined"),
        ("units: a % 10", "units: a % 10\n      c:", "no column has its name"),
        ("    type: centroid", "\ttype: centroid", "indent with spaces"),
        ("probes:", "thresholds: {evidnce_bar: 3}\nprobes:", "did you mean `evidence_bar`?"),
    ],
)
def test_one_mistake_gives_one_error_that_names_it(tmp_path, old, new, said):
    assert old in GOOD
    [error] = errors_of(tmp_path, GOOD.replace(old, new))
    assert said in str(error)


def test_an_expression_cut_at_a_comma_says_so(tmp_path):
    errors = errors_of(tmp_path, GOOD.replace("a % 10", "{value: max(a, b)}"))
    assert all("cuts text at a comma" in error.hint for error in errors)


def test_yaml_is_version_1_2(tmp_path):
    text = GOOD.replace("0..39}", "[no, on, 007]}") + "thresholds: {alpha_min: 1e-2}\n"
    study = load_study(write_study(tmp_path, text)).study
    assert study.tasks["add"].examples.grid["b"] == ("no", "on", "007")
    assert study.thresholds.alpha_min == 0.01


def test_a_file_saved_on_windows_is_the_same_study(tmp_path):
    saved = tmp_path / "windows.yaml"
    saved.write_bytes(b"\xef\xbb\xbf" + GOOD.replace("\n", "\r\n").encode())
    assert load_study(saved).study == load_study(write_study(tmp_path, GOOD)).study


def test_a_task_overrides_included_concepts_field_by_field(tmp_path):
    write_study(tmp_path, "tens: {value: a // 10, tags: [digit]}\nunits: a % 5\n", "more.yaml")
    text = GOOD.replace(
        "    concepts:\n", "    include: more.yaml\n    concepts:\n      tens: {related: a}\n"
    )
    concepts = load_study(write_study(tmp_path, text)).study.tasks["add"].concepts
    assert (concepts["tens"].value, concepts["tens"].tags) == ("a // 10", ("digit",))
    assert (concepts["tens"].related, concepts["units"].value) == (("a",), "a % 10")


def test_an_error_in_an_included_file_points_there(tmp_path):
    write_study(tmp_path, "# digits\ntens: {value: a // 10, related: [c]}\n", "more.yaml")
    [error] = errors_of(
        tmp_path, GOOD.replace("    concepts:", "    include: more.yaml\n    concepts:")
    )
    assert str(error.position) == f"{tmp_path / 'more.yaml'}:2:34"


def test_a_task_overrides_only_the_thresholds_that_it_states(tmp_path):
    text = GOOD.replace("    concepts:", "    thresholds: {folds: 3}\n    concepts:")
    study = load_study(write_study(tmp_path, text + "thresholds: {permutations: 50}\n")).study
    found = study.thresholds_of("add", thresholds_model())
    assert (found.folds, found.permutations) == (3, 50)


def test_values_under_the_floor_are_a_warning(tmp_path):
    [warning] = studyc.check(write_study(tmp_path, GOOD.replace("a % 10", "a + b == 0")))
    assert "only the strict rules can judge it" in warning.message


def test_check_imports_no_torch_and_no_hub():
    code = (
        f"import studyc.cli.commands, sys; studyc.check({str(STUDIES / 'quickstart.yaml')!r}); "
        "print({'torch', 'transformers', 'huggingface_hub', 'altair', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.fixture(scope="module")
def validator():
    schema = studyc.schema()
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_schema_accepts_each_shipped_study_and_no_stray_key(path, validator):
    study = YAML(typ="safe", pure=True).load(path)
    validator.validate(study)
    assert not validator.is_valid(study | {"model": {}})

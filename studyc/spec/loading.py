"""Turns a study file into a `Study`, going on past each error to find the rest."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from studyc.errors import UserError, closest, suggest
from studyc.spec import limits
from studyc.spec.composing import analysis_type, study_model
from studyc.spec.concept import concept_fields
from studyc.spec.diagnostics import EntryLocation, Findings, KeyPath, StudyError
from studyc.spec.expressions import COMMA_HINT
from studyc.spec.fields import Invalid, unknown
from studyc.spec.limits import Budget
from studyc.spec.mappings import as_yaml
from studyc.spec.references import check_references
from studyc.spec.sizes import check_cells, check_counts
from studyc.spec.source import QUOTE_HINT, beside, read_text, read_yaml
from studyc.spec.study import Study
from studyc.spec.variants import Variant, stated_variants

_DEFINITIONS = {"value", "joint", "roles", "vector"}
_STAND_INS: dict[str, Any] = {"studyc": 1, "name": "-", "models": {}, "tasks": {}, "probes": {}}


@dataclass(frozen=True)
class StudyFile:
    """A study with its origin. It is whole only if `findings` holds no error."""

    path: Path
    text: str
    study: Study
    findings: Findings
    is_saved: bool
    """False for a study that was built in Python."""
    variants: tuple[Variant, ...] = ()
    """Those of its `vary`."""

    def resolve(self, relative: str) -> Path:
        return beside(self.path, relative)


def load_study(source: Path | Mapping[str, Any]) -> StudyFile:
    is_file = isinstance(source, Path)
    path = source if isinstance(source, Path) else Path("study")
    text = read_text(source) if isinstance(source, Path) else as_yaml(source)
    return _load(path, text, None, is_file=is_file)


def load_variant(file: StudyFile, variant: Variant) -> StudyFile:
    """As if the file had been edited by hand."""
    return _load(file.path, file.text, variant, is_file=file.is_saved)


def _load(path: Path, text: str, variant: Variant | None, *, is_file: bool) -> StudyFile:
    findings = Findings(str(path), by_line=is_file)
    budget = Budget()
    data, places = read_yaml(path, text, findings, budget)
    if not isinstance(data, dict):
        findings.error((), "a study file is a mapping of keys", "`studyc init` writes one")
        raise StudyError(findings.diagnostics)
    findings.places.update(places)
    if variant is not None:
        variant.apply(data)
        data |= {"vary": {}, "expect": {}}
    written = deepcopy(data) if data.get("vary") else {}

    tasks = data.get("tasks")
    for name, task in tasks.items() if isinstance(tasks, dict) else ():
        if isinstance(task, dict) and task.get("include"):
            _merge_includes(task, ("tasks", name), path, findings, budget)

    study = _validate(data, path, findings)
    check_counts(study, findings)
    check_cells(study, findings)
    check_references(study, findings, lambda relative: beside(path, relative))
    for name, analysis in study.analyses:
        analysis.check_keys(name, study, findings)
    variants = stated_variants(study.vary, written, findings)
    return StudyFile(path, text, study, findings, is_file, tuple(variants))


def _merge_includes(
    task: dict[str, Any], at: KeyPath, study: Path, findings: Findings, budget: Budget
) -> None:
    stated = task.get("concepts") or {}
    if not isinstance(stated, dict):
        return
    merged: dict[str, Any] = {}
    places: dict[KeyPath, EntryLocation] = {}
    files = task["include"] if isinstance(task["include"], list) else [task["include"]]
    for index, file in enumerate(files):
        with findings.stopping((*at, "include", index)):
            budget.spend(limits.INCLUDES)
            concepts, included = _read_concepts(beside(study, str(file)), findings, budget)
        _override(merged, concepts)
        places |= {(*at, "concepts", *path): place for path, place in included.items()}
    _override(merged, stated)
    task["concepts"] = merged
    for name, concept in stated.items():
        if not isinstance(concept, dict):  # a shorthand stands where its `value` would
            path = (*at, "concepts", name)
            findings.places[(*path, "value")] = findings.places.get(path, findings.places[at])
    findings.places = places | findings.places


def _read_concepts(
    path: Path, findings: Findings, budget: Budget
) -> tuple[dict[str, Any], dict[KeyPath, EntryLocation]]:
    data, places = read_yaml(path, read_text(path), findings, budget)
    if isinstance(data, dict) and list(data) == ["concepts"]:
        data = data["concepts"]
        places = {key[1:]: place for key, place in places.items() if key}
    if not isinstance(data, dict):
        raise UserError(f"{path} holds no concepts", "write it as you would a task's `concepts`")
    return data, places


def _override(concepts: dict[str, Any], overrides: dict[str, Any]) -> None:
    for name, written in overrides.items():
        old = concepts.get(name)
        new = concept_fields(written)
        if isinstance(old, dict) and isinstance(new, dict):
            replaced = _DEFINITIONS if _DEFINITIONS & set(new) else set()
            new = {key: value for key, value in old.items() if key not in replaced} | new
        concepts[name] = new


def _validate(data: dict[str, Any], path: Path, findings: Findings) -> Study:
    """Report each invalid entry and remove it, until what is left is valid."""
    while True:
        context = {"resolve": lambda relative: beside(path, relative), "budget": Budget()}
        try:
            return study_model().model_validate(data, context=context)
        except ValidationError as invalid:
            errors = invalid.errors()
        misspelt = {e["loc"][:-1] for e in errors if e["type"] == "extra_forbidden"}
        for error in errors:
            _report(error, data, findings, beside_typo=error["loc"][:-1] in misspelt)
        for location in [_removable(data, error["loc"]) for error in errors]:
            _remove(data, location)
            findings.set_aside(location)
        data = _STAND_INS | data


def _report(error: ErrorDetails, data: Any, findings: Findings, *, beside_typo: bool) -> None:
    location, kind, given = error["loc"], error["type"], error["input"]
    key = next((step for step in reversed(location) if isinstance(step, str)), "")
    if kind == "extra_forbidden":
        message, hint = unknown("key", key, _keys_at(location[:-1], data))
        cut = given is None and not key.isidentifier()
        findings.error(location, message, COMMA_HINT if cut else hint, at_key=True)
    elif kind == "missing" and isinstance(location[-1], str):
        hint = "begin the file with `studyc: 1`" if key == "studyc" else f"add `{key}:` here"
        typo = next((name for name in given if closest(key, [name])), None)
        if typo is None or not (beside_typo or key == "type"):
            findings.error(location, f"`{key}` is missing", hint, at_key=True)
        elif not beside_typo:  # a probe's other keys are not read without its `type`
            findings.error((*location[:-1], typo), *unknown("key", typo, [key]), at_key=True)
    elif isinstance(cause := error.get("ctx", {}).get("error"), Invalid):
        findings.error(location, str(cause), cause.hint)
    elif location == ("studyc",):
        hint = "this studyc reads `studyc: 1`, unquoted; a later format needs a later studyc"
        findings.error(location, f"unknown format version {given!r}", hint)
    elif kind == "literal_error" and key == "decimal":
        findings.error(location, "`decimal` is a point or a comma", 'quote it: `decimal: ","`')
    elif kind == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        hint = suggest(str(given), choices, "choices")
        hint += "; a plugin's type needs its package installed" * (key == "type")
        findings.error(location, f"`{given}` is no choice for `{key}`", hint)
    else:
        findings.error(location, f"`{key}` {_expectation(error)}", _shape_hint(error))


def _expectation(error: ErrorDetails) -> str:
    plain = {
        "model_type": "should be a mapping of keys",
        "dict_type": "should be a mapping of keys",
        "tuple_type": "should be a list",
        "string_type": "should be text",
        "too_short": f"needs at least {error.get('ctx', {}).get('min_length')} entries",
    }
    return plain.get(error["type"]) or error["msg"].removeprefix("Input ").removeprefix("String ")


def _shape_hint(error: ErrorDetails) -> str | None:
    if error["type"] == "string_type" and error["input"] is None:
        return "it is empty; " + QUOTE_HINT
    return QUOTE_HINT if error["type"] == "string_type" else None


def _keys_at(location: KeyPath, data: Any) -> list[str]:
    """Those of every mapping that may stand there."""
    forms: list[Any] = [study_model()]
    for depth, step in enumerate(location):
        forms = [inner for form in forms for inner in _alternatives(_within(form, step))]
        if depth == 1 and location[0] in ("probes", "interventions"):
            forms = [analysis_type(location[0], data[location[0]][step])]
    fields = (item for form in forms for item in getattr(form, "model_fields", {}).items())
    return [field.alias or name for name, field in fields]


def _within(form: Any, step: str | int) -> Any:
    if get_origin(form) is dict:  # the step is a name chosen by the user
        return get_args(form)[1]
    if get_origin(form) is tuple:
        return get_args(form)[0] if isinstance(step, int) else None
    field = getattr(form, "model_fields", {}).get(step)
    return field and field.annotation


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (UnionType, Union):
        return [form for each in get_args(annotation) for form in _alternatives(each)]
    return [annotation]


def _removable(data: Any, location: KeyPath) -> KeyPath:
    """The deepest key on `location`. A list goes whole, since its indices locate errors."""
    if location[:1] + location[2:] == ("interventions", "type"):  # or it would be read as an edit
        return location[:2]
    for depth, step in enumerate(location):
        if not isinstance(data, dict) or step not in data:
            return location[: max(depth, 1)]
        data = data[step]
    return location


def _remove(data: Any, location: KeyPath) -> None:
    for step in location[:-1]:
        data = data.get(step, {})
    data.pop(location[-1], None)

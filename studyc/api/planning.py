"""The verbs that look at a study without running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from studyc.engine.cache import Cache
from studyc.engine.ledger import Ledger, Status
from studyc.models.devices import choose_device
from studyc.planning.building import build_plan
from studyc.planning.checking import CheckedStudy, check_study
from studyc.planning.plan import Plan
from studyc.planning.subjects import resolve_subjects
from studyc.spec.diagnostics import Diagnostic
from studyc.spec.mappings import read_mapping
from studyc.steps.base import Row
from studyc.steps.tokenize import Tokenize

PathName: TypeAlias = str | PathLike[str]
StudySource: TypeAlias = PathName | Mapping[str, Any]
"""A study file, or what one would hold. Paths in a mapping are relative to the working folder."""


@dataclass(frozen=True)
class Prepared:
    checked: CheckedStudy
    plan: Plan
    folder: Path
    device: str
    ledger: Ledger
    unreachable: set[str]


@dataclass(frozen=True)
class Preview:
    """What a run would do."""

    cells: int
    steps: list[Status]
    models: list[Row]
    tokens: list[Row]
    """For each model and prompt: its first example as tokens, and any `warnings`."""
    device: str
    folder: Path
    warnings: list[Diagnostic]


def load(study: PathName) -> dict[str, Any]:
    """A study file as a mapping, to change and run. Its paths are made absolute."""
    return read_mapping(Path(study))


def check(study: StudySource) -> list[Diagnostic]:
    """Returns the study's warnings, or raises a `StudyError` with all of its errors."""
    return check_study(_source(study)).file.findings.diagnostics


def plan(study: StudySource, *, out: PathName | None = None, device: str | None = None) -> Preview:
    """Lists the steps and which are cached. Loads no weights and writes nothing."""
    ready = prepare(study, out, device, must_reach=False)
    statuses = list(ready.ledger.explain(ready.plan, ready.unreachable))
    tokens = []
    for status in statuses:
        if isinstance(step := status.step, Tokenize) and status.cached is not None:
            artifact = ready.ledger.read(step) if status.cached else step.compute()
            warnings = {"warnings": artifact.tables["warnings"]}
            tokens.append({**step.about, **artifact.row("token_samples"), **warnings})
    tables, found = ready.plan.tables, ready.checked.file.findings.diagnostics
    cells = len(tables["cells"])
    return Preview(cells, statuses, tables["models"], tokens, ready.device, ready.folder, found)


def prepare(
    study: StudySource,
    out: PathName | None,
    device: str | None,
    *,
    must_reach: bool,
) -> Prepared:
    checked = check_study(_source(study))
    device = choose_device(device)
    subjects = resolve_subjects(checked, device, must_reach=must_reach)
    folder = Path("runs", checked.study.name) if out is None else Path(out)
    unreachable = {subject.label for subject in subjects if not subject.reachable}
    ledger = Ledger(Cache(folder / "cache"))
    return Prepared(checked, build_plan(checked, subjects), folder, device, ledger, unreachable)


def _source(study: StudySource) -> Path | Mapping[str, Any]:
    return study if isinstance(study, Mapping) else Path(study)

"""The verbs that look at a study without running it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studyc.api.preparing import StudySource, prepare, read, with_variants
from studyc.api.sharing import warn_of_sharing
from studyc.core.files import PathName
from studyc.core.steps import Artifact, Row, Step, warning
from studyc.engine.index import Status
from studyc.models.devices import choose_hardware
from studyc.planning.duration import estimate_seconds
from studyc.planning.footprint import Footprint, model_bytes
from studyc.planning.variants import PlannedVariant
from studyc.spec.diagnostics import Diagnostic
from studyc.spec.mappings import read_mapping
from studyc.steps.outputs import Continued
from studyc.steps.selection import Select, count_first_tokens, first_token_message
from studyc.steps.tokenize import Tokenize, examples_in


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
    footprint: Footprint
    model_bytes: int
    """The weights of the largest model."""
    units: list[Row]
    """For each concept: the column whose values are taken as independent, and their number."""
    seconds: float | None
    """About how long the run would take in one process here. None if a model cannot be reached."""
    variants: list[Row]
    """For each: its `name`, and the `steps` and `seconds` that it adds, or its `error`."""


def load(study: PathName) -> dict[str, Any]:
    """A study file as a mapping, to change and run. Its paths are made absolute.

    `study`: The file's path.
    """
    return read_mapping(Path(study))


def check(study: StudySource) -> list[Diagnostic]:
    """Returns the study's warnings, or raises a `StudyError` with all of its errors.

    `study`: A study file, or a mapping of what one would hold.
    """
    return read(study, download=False).file.findings.diagnostics


def plan(
    study: StudySource,
    *,
    out: PathName | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    robust: bool = False,
) -> Preview:
    """Lists the steps and which are cached. Loads no weights and writes nothing.

    `study`, `out`, `device`, `trust_remote_code`, `robust`: As for `run`.
    """
    checked = read(study)
    ready = prepare(
        checked, out, choose_hardware(device), trusted=trust_remote_code, must_reach=False
    )
    ready = with_variants(ready, robust=robust, trusted=trust_remote_code, must_reach=False)
    warn_of_sharing(ready)
    unreachable = {model.label for model in ready.models if not model.reachable}
    statuses = list(ready.index.explain(ready.plan, unreachable))
    tokens = []
    positions = defaultdict(list)
    tokenised = dict[Step, Artifact]()
    for step in ready.plan.steps:
        if isinstance(step, Select):
            positions[step.tokens].append(step.position)
    for status in statuses:
        if isinstance(step := status.step, Continued):
            is_reached = step.about["model"] not in unreachable
            tokenised |= {step: step.compute()} if is_reached else {}
        elif isinstance(step, Tokenize) and status.cached is not None:
            artifact = tokenised[step] = ready.index.read(step) if status.cached else step.compute()
            if step.study_variant:
                continue
            warnings = {"warnings": list(artifact.tables["warnings"])}
            for position in positions[step]:
                if count := count_first_tokens(position, examples_in(artifact)):
                    warnings["warnings"].append(warning(first_token_message(count)))
            tokens.append({**step.about, **artifact.row("token_samples"), **warnings})
    due = set(ready.due())
    statuses = [
        status for status in statuses if not status.step.study_variant or status.step in due
    ]
    as_written = [step for step in ready.plan.steps if step in due and not step.study_variant]
    seconds = estimate_seconds(checked, ready.models, as_written, tokenised, ready.device)
    variants = [_priced(each, due, tokenised, ready.device) for each in ready.variants]
    return Preview(
        cells=len(ready.plan.tables.get("cells", ())),
        steps=statuses,
        models=ready.plan.tables["models"],
        tokens=tokens,
        device=ready.device,
        folder=ready.folder,
        warnings=checked.file.findings.diagnostics,
        footprint=ready.footprint(),
        model_bytes=model_bytes(ready.models),
        units=checked.units,
        seconds=seconds and seconds + sum(each["seconds"] or 0 for each in variants),
        variants=variants,
    )


def _priced(
    planned: PlannedVariant, due: set[Step], tokenised: dict[Step, Artifact], device: str
) -> Row:
    steps = [step for step in planned.steps if step in due]
    seconds = planned.checked and estimate_seconds(
        planned.checked, planned.models, steps, tokenised, device, with_start=False
    )
    return {
        "name": planned.variant.name,
        "steps": len(steps),
        "seconds": seconds,
        "error": planned.error,
    }

"""What can be measured of a model's answer, and what each measure needs of a task."""

from typing import Annotated, Literal

from pydantic import Field

from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.fields import Several, one_or_more
from studyc.spec.study import Study, Task

Measure = Literal["logit_difference", "log_probability", "probability_difference", "accuracy", "kl"]
Measures = Annotated[Several[Measure], Field(min_length=1), one_or_more(Measure)]


def measures_of(stated: tuple[Measure, ...] | None, task: Task) -> tuple[Measure, ...]:
    return stated or ("log_probability" if task.foil is None else "logit_difference",)


def lacking_for(measures: tuple[str, ...], task: Task) -> str | None:
    """The key that a task would need."""
    if task.answer is None and measures != ("kl",):
        return "answer"
    return "foil" if task.foil is None and any("difference" in m for m in measures) else None


def check_measurable(
    stated: tuple[Measure, ...] | None, study: Study, task: str, at: KeyPath, findings: Findings
) -> None:
    key = stated and lacking_for(stated, study.tasks[task])
    if key and not findings.is_damaged(("tasks", task)):
        message = f"`{task}` has no `{key}`, which the `measure` needs"
        findings.error((*at, "measure"), message, "add it, or name other `tasks`")

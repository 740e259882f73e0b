"""What can be measured of a model's answer, and what each measure needs of a task."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from pydantic import Field

from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.fields import Several, one_or_more
from studyc.spec.study import Study, Task

Measure = Literal["logit_difference", "log_probability", "probability_difference", "accuracy", "kl"]
_NEED_A_FOIL = {"logit_difference", "probability_difference"}
Measures = Annotated[Several[Measure], Field(min_length=1), one_or_more(Measure)]


EffectMeasures = Annotated[Several[str], Field(min_length=1), one_or_more(str)]
"""An intervention can also measure `loss`, `loss:FIELD`, and a task's `output_measures`."""
BUILT_IN = (*get_args(Measure), "loss", "loss:FIELD")


def is_built_in(measure: str) -> bool:
    """Whether it is computed from logits, and not from generated text."""
    return measure in BUILT_IN or (measure.startswith("loss:") and measure != "loss:")


def measures_of(stated: tuple[str, ...] | None, task: Task) -> tuple[str, ...]:
    return stated or ("logit_difference" if task.has_foils else "log_probability",)


def another_measure(measure: str, tasks: Iterable[Task]) -> str | None:
    """The one that a researcher might have taken in its place, if all the tasks allow it."""
    other = {"logit_difference": "log_probability"}.get(measure, "logit_difference")
    is_of_answer = measure in ("logit_difference", "log_probability", "probability_difference")
    return other if is_of_answer and not any(lacking_for((other,), t) for t in tasks) else None


def lacking_for(measures: tuple[str, ...], task: Task) -> str | None:
    """The key that a task would need."""
    if unknown := [m for m in measures if not (is_built_in(m) or m in task.output_measures)]:
        return unknown[0] if task.generate else "generate"
    measures = tuple(filter(is_built_in, measures))
    if task.answer is None and not all(name.startswith(("kl", "loss")) for name in measures):
        return "answer"
    return "foil" if not task.has_foils and not _NEED_A_FOIL.isdisjoint(measures) else None


def check_measurable(
    stated: tuple[Measure, ...] | None, study: Study, task: str, at: KeyPath, findings: Findings
) -> None:
    key = stated and lacking_for(stated, study.tasks[task])
    if key and not findings.is_damaged(("tasks", task)):
        message = f"`{task}` has no `{key}`, which the `measure` needs"
        findings.error((*at, "measure"), message, "add it, or name other `tasks`")

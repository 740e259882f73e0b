"""What can be measured of a model's answer, and what each measure needs of a task."""

from typing import Annotated, Literal

from pydantic import Field

from studyc.spec.fields import Several, one_or_more
from studyc.spec.study import Task

Measure = Literal["logit_difference", "log_probability", "probability_difference", "accuracy", "kl"]
Measures = Annotated[Several[Measure], Field(min_length=1), one_or_more(Measure)]


def measures_of(stated: tuple[Measure, ...] | None, task: Task) -> tuple[Measure, ...]:
    return stated or ("log_probability" if task.foil is None else "logit_difference",)


def lacking_for(measures: tuple[Measure, ...], task: Task) -> str | None:
    """The key that a task would need."""
    if task.answer is None and measures != ("kl",):
        return "answer"
    return "foil" if task.foil is None and any("difference" in m for m in measures) else None

"""Expressions that read what a model did: a task's measures, and concepts such as `correct`.

They are evaluated by steps, once the model has run. Until then such a concept has stand-in values,
which give `check` and `plan` its form and nothing else.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np

from studyc.data import names
from studyc.data.evaluation import Evaluator
from studyc.data.names import Definition
from studyc.data.prompts import Prompts
from studyc.data.table import Column, plain
from studyc.data.units import Columns
from studyc.errors import UserError
from studyc.spec.concept import Concept
from studyc.spec.conversations import CORRECT, OUTPUT
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.evaluator import matches
from studyc.spec.expressions import Expression
from studyc.spec.study import Task


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression, with all that it reads apart from the model's outcomes."""

    text: str
    constants: Mapping[str, Any]
    columns: Mapping[str, tuple[Any, ...]]

    @classmethod
    def of(cls, text: str, task: Task, evaluator: Evaluator, late: Collection[str]) -> "Formula":
        read = [name for name in Expression(text).names if name not in late]
        columns = {n: tuple(map(plain, evaluator.column(n))) for n in read if evaluator.has(n)}
        return cls(text, {n: task.constants[n] for n in read if n in task.constants}, columns)

    @cached_property
    def expression(self) -> Expression:
        return Expression(self.text)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "expression"}

    def __call__(self, example: int, outcomes: Mapping[str, Any]) -> Any:
        values = {name: outcomes[name] for name in self.expression.names if name in outcomes}
        values |= {name: column[example] for name, column in self.columns.items()}
        if None in values.values() and not self.expression.handles_empty:
            return None
        try:
            return self.expression({**self.constants, **values})
        except Exception as error:  # the user's code may raise anything
            cause = (
                error.message
                if isinstance(error, UserError)
                else f"{type(error).__name__}: {error}"
            )
            output = f" on the output {outcomes[OUTPUT][:60]!r}" if OUTPUT in outcomes else ""
            hint = "guard it with `x if ... else None`"
            raise UserError(f"`{self.text}` fails{output}: {cause}", hint) from None

    def score(self, example: int, outcomes: Mapping[str, Any]) -> float:
        """NaN where it is empty."""
        value = self(example, outcomes)
        if value is not None and not isinstance(value, int | float):
            raise UserError(
                f"`{self.text}` gives {str(value)[:40]!r}, which is no number",
                "give a number, or true or false",
            )
        return math.nan if value is None else float(value)


def outcome_names(task: Task, columns: Collection[str], defined: Collection[str]) -> set[str]:
    """What a concept can read of a model's run. A column or a definition of the name wins."""
    known = {OUTPUT, *task.measures} if task.generate else set()
    known |= {CORRECT} if task.answer is not None else set()
    return known - {*columns, *defined, *task.constants}


def set_apart(
    task: Task, at: KeyPath, defined: dict[str, Definition], late: set[str], findings: Findings
) -> dict[str, str]:
    """The expression of each concept that reads one of `late`. It is taken out of `defined`."""
    texts = {}
    for name, concept in task.concepts.items():
        text = concept.value or name
        is_plain = not (concept.role_names or concept.joint)
        if is_plain and not late.isdisjoint(Expression(text).names if concept.value else [name]):
            texts[name] = text
            if definition := defined.pop(name, None):
                reads = tuple(read for read in definition.reads if read not in late)
                defined[f"outcome of {name}"] = replace(definition, reads=reads)
            if concept.bins:
                message = f"`{name}` depends on the model, so it takes no `bins`"
                findings.error(
                    (*at, "concepts", name, "bins"), message, "compare it, as in `x > 0.5`"
                )
    uses = [*names.uses(task, at, defined), *((n, d.at) for d in defined.values() for n in d.reads)]
    for name, here in dict.fromkeys(uses):
        if name in texts and here[2:] != ("concepts", name):
            hint = "only a probe can read it; a concept may read `output`, `correct` or a measure"
            findings.error(here, f"`{name}` depends on the model, and is not known here", hint)
    return texts


def possible_values(concept: Concept) -> list[Any] | None:
    """None for a continuous one."""
    if concept.kind == "continuous":
        return None
    return list(concept.order or (False, True))


def stand_in(concept: Concept, count: int) -> Column:
    values = possible_values(concept)
    return list(range(count) if values is None else islice(cycle(values), count))


def try_out(measure: Formula) -> None:
    """Finds a faulty pattern before the model runs. Other faults may depend on the output."""
    for pattern in measure.expression.patterns:
        try:
            matches("", pattern)
        except UserError:
            raise
        except Exception as error:
            hint = "put a backslash before each sign that is meant as itself"
            raise UserError(f"`{pattern}` is no regular expression: {error}", hint) from None


def check_rows_are_distinct(subject: str, prompts: dict[str, Prompts], columns: Columns) -> None:
    """What settles an outcome is not known before the model runs, so no unit can be inferred."""
    fields = dict.fromkeys(name for each in prompts.values() for name in each.fields)
    for name in filter(columns.has, fields):
        if 1 < (count := len(np.unique(codes := columns[name]))) < 0.9 * len(codes):
            raise UserError(
                f"{subject} may be settled by `{name}`, which has only {count:,} values, and a "
                "probe could then learn it by rote",
                f"state `unit: {name}` or another column, or `unit: none` if rows are independent",
            )

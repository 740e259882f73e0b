"""Gives each example its counterfactual: the same with some columns replaced, or a partner."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Ints, random_stream
from studyc.data.conversations import prompts_of
from studyc.data.evaluation import Evaluator
from studyc.data.names import Definition
from studyc.data.prompts import Answer, Prompts, answers_of
from studyc.data.units import Columns
from studyc.errors import UserError
from studyc.spec.counterfactuals import Counterfactual
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.study import Task


@dataclass(frozen=True, eq=False)
class Counterfactuals:
    """One for each example."""

    prompts: dict[str, Prompts]
    answers: tuple[Answer, ...] | None
    present: NDArray[np.bool_]
    """False where an example has no partner, and stands in for one itself."""
    partnering: tuple[Ints, Ints] | None = None
    """If partners are drawn: each example's value and its group, for `draw_partners`."""

    def count_same(self, answers: tuple[Answer, ...] | None) -> int:
        """Of those that leave the examples' answers as they were."""
        return _count_equal(answers or (), self.answers or (), self.present)


def counterfactuals_of(
    spec: Counterfactual,
    task: Task,
    evaluator: Evaluator,
    examples: Counterfactuals,
    seed: int,
    at: KeyPath,
    findings: Findings,
) -> Counterfactuals:
    warn = partial(findings.warn, at)
    if spec.noise is not None:  # which is added to the tokens, and leaves the text
        return examples
    if spec.set is None:
        paired = _partnered(spec, evaluator, examples, seed)
    else:
        definitions = {k: Definition.of(text, (*at, "set", k)) for k, text in spec.set.items()}
        changed = evaluator.replacing({k: evaluator.evaluate(d) for k, d in definitions.items()})
        prompts = {name: prompts_of(task, name, changed, warn) for name in examples.prompts}
        paired = Counterfactuals(
            prompts, examples.answers and answers_of(changed), examples.present
        )

    count = np.count_nonzero(paired.present)
    if lacking := len(paired.present) - count:
        warn(f"{lacking:,} examples have no partner, and are left out of its interventions")
    for name, other in paired.prompts.items():
        if same := _count_equal(examples.prompts[name].texts, other.texts, paired.present):
            hint = "nothing can change there; leave those out with `where`"
            warn(f"this leaves the prompt as it was in {same:,} of {count:,} examples", hint)
    return paired


def draw_partners(values: Ints, groups: Ints, rng: np.random.Generator) -> Ints:
    """For each example, uniformly one of its group with another value; -1 if there is none."""
    keys = groups * (values.max() + 1) + values
    order = np.argsort(keys, kind="stable")
    first, stop = (np.searchsorted(groups[order], groups, side) for side in ("left", "right"))
    value_start, own_stop = (np.searchsorted(keys[order], keys, side) for side in ("left", "right"))
    others = (stop - first) - (own_stop - value_start)
    place = first + rng.integers(np.maximum(others, 1))
    place += (place >= value_start) * (own_stop - value_start)
    return np.where(others > 0, order[place.clip(max=len(order) - 1)], -1)


def _partnered(
    spec: Counterfactual, evaluator: Evaluator, examples: Counterfactuals, seed: int
) -> Counterfactuals:
    columns = Columns(evaluator)
    name = str(spec.differs_in)
    values = columns[name]
    groups = columns.together(spec.same) if spec.same else np.zeros_like(values)
    # An empty value differs from nothing, so such an example is a group of its own.
    empty = np.array([cell is None for cell in evaluator.column(name)])
    groups = np.where(empty, groups.max() + 1 + np.arange(len(groups)), groups)
    partners = draw_partners(values, groups, random_stream(seed, "partners"))
    if not (present := partners >= 0).any():
        raise UserError(f"no example has a partner with another `{name}`", "list fewer in `same`")
    partners = np.where(present, partners, np.arange(len(partners)))
    prompts = {variant: each.take(partners) for variant, each in examples.prompts.items()}
    return Counterfactuals(
        prompts,
        examples.answers and tuple(examples.answers[i] for i in partners),
        present,
        (values, groups),
    )


def _count_equal(
    originals: tuple[Answer, ...], other: tuple[Answer, ...], among: NDArray[np.bool_]
) -> int:
    return sum(
        a == b and counts for a, b, counts in zip(originals, other, among.tolist(), strict=False)
    )

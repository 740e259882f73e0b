"""Draws each example's demonstrations, so that no prompt holds an answer of the test part."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from studyc.core.arrays import Ints, number_distinct, random_stream
from studyc.data import names
from studyc.data.evaluation import Evaluator
from studyc.data.grouping import Grouping
from studyc.data.names import Definition
from studyc.data.prompts import fill
from studyc.data.splits import PARTS, assign_parts, join_groups, part_sizes
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.conversations import FEW_SHOT
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.study import Task


def check_few_shot(
    task: Task, at: KeyPath, defined: dict[str, Definition], findings: Findings, *, is_free: bool
) -> bool:
    here = (*at, FEW_SHOT)
    uses = names.uses(task, at, defined)
    if not is_free:
        findings.error(here, "a column is named `few_shot` too", "rename it", at_key=True)
    elif FEW_SHOT not in dict(uses):
        findings.error(
            here, "nothing reads the demonstrations", "put `{few_shot}` in the prompt", at_key=True
        )
    earlier = {
        ("split",),
        ("unit",),
        ("answer",),
        (FEW_SHOT,),
        ("examples", "where"),
        ("examples", "sample"),
    }
    too_early = [
        place
        for name, place in uses
        if {place[2:3], place[2:4]} & earlier and FEW_SHOT in names.names_behind([name], defined)
    ]
    for place in too_early:
        findings.error(place, "the demonstrations are drawn after this, and are not known here")
    return is_free and not too_early


def with_demonstrations(
    task: Task,
    grouping: Grouping,
    units: Ints,
    evaluator: Evaluator,
    seed: int,
    warn: Callable[[str, str], None],
) -> tuple[list[str], Grouping]:
    """Each example's text for `{few_shot}`, and the split that they were drawn under.

    A split is otherwise drawn from the prompts' tokens, and those depend on the demonstrations.
    """
    assert task.few_shot is not None
    texts = fill(task.few_shot.template, evaluator, warn).texts
    count = task.few_shot.n
    limits.TEXT.check(count * sum(map(len, texts)), "`few_shot`")
    groups = join_groups(join_groups(grouping.groups, units), number_distinct(texts))
    parts = grouping.given
    if parts is None:
        sizes = part_sizes(int(groups.max()) + 1, task.split.validation, task.split.test)
        if sizes["train"] < 1:
            raise UserError("the `split` leaves no training part to draw from", "add examples")
        parts = assign_parts(groups, sizes, random_stream(seed, "split"))
    training = np.flatnonzero(parts == PARTS.index("train"))
    sizes_in_training = np.bincount(groups[training], minlength=len(groups))
    if (fewest := len(training) - int(sizes_in_training.max())) < count:
        message = f"the training part has only {fewest:,} examples outside an example's own unit"
        raise UserError(message, "lower `n`, or add examples")

    def drawn(index: int) -> str:
        rng = random_stream(seed, "few shot", evaluator.table.rows[index])
        candidates = rng.choice(training, count + sizes_in_training[groups[index]], replace=False)
        return "".join(texts[i] for i in candidates[groups[candidates] != groups[index]][:count])

    return list(map(drawn, range(len(texts)))), replace(grouping, groups=groups, given=parts)

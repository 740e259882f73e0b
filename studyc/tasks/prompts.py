"""Fills prompt templates, noting where each field ends."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.evaluator import widest
from studyc.spec.expressions import template_pieces
from studyc.tasks.evaluation import Evaluator
from studyc.tasks.table import plain


@dataclass(frozen=True, eq=False)
class Prompts:
    texts: tuple[str, ...]
    field_ends: dict[str, tuple[int, ...]]
    """For each field, the offset just past its last appearance in each text."""


def fill(template: str, evaluator: Evaluator) -> Prompts:
    pieces, count = template_pieces(template), len(evaluator.table.rows)
    if not any(name for _, name, _ in pieces):
        hint = "name a column in braces, as in `{a}`, and put quotes around the prompt"
        raise UserError("this prompt has no field, so every example would be the same", hint)
    parts: list[Iterable[str]] = []
    lengths, field_ends = np.zeros(count, dtype=np.int64), {}
    for literal, name, format_spec in pieces:
        lengths += len(literal)
        parts.append(repeat(literal, count))
        limits.TEXT.check(lengths.sum() + count * widest(format_spec), "this prompt")
        if name is not None:
            parts.append(cells := _formatted(name, format_spec, evaluator))
            lengths += np.fromiter(map(len, cells), dtype=np.int64)
            field_ends[name] = tuple(lengths.tolist())
    limits.PROMPT.check(lengths.max(), evaluator.table.describe(int(lengths.argmax())))
    limits.TEXT.check(lengths.sum(), "this prompt")
    return Prompts(tuple(map("".join, zip(*parts, strict=True))), field_ends)


def required_texts(name: str, evaluator: Evaluator) -> list[str]:
    """A column as its source spelled it."""
    column = evaluator.column(name)
    if None in column:
        example = evaluator.table.describe(column.index(None))
        hint = f"fill it in, or leave such examples out: `where: {name} is not None`"
        raise UserError(f"`{name}` is empty in {example}", hint)
    return [str(cell) for cell in column]


def _formatted(name: str, format_spec: str, evaluator: Evaluator) -> list[str]:
    texts = required_texts(name, evaluator)
    if not format_spec:
        return texts
    try:
        return [format(plain(cell), format_spec) for cell in evaluator.column(name)]
    except (ValueError, OverflowError) as error:
        raise UserError(f"`{{{name}:{format_spec}}}` cannot be formatted: {error}") from None

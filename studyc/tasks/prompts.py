"""Fills prompt templates, noting where each field ends."""

from dataclasses import dataclass

from studyc.errors import UserError
from studyc.spec.expressions import template_pieces
from studyc.tasks.evaluation import Evaluator
from studyc.tasks.table import plain


@dataclass(frozen=True, eq=False)
class Prompts:
    texts: tuple[str, ...]
    field_ends: dict[str, tuple[int, ...]]
    """For each field, the offset just past its last appearance in each text."""


def fill(template: str, evaluator: Evaluator) -> Prompts:
    texts = [""] * len(evaluator.table.rows)
    field_ends = {}
    for literal, name, format_spec in template_pieces(template):
        texts = [text + literal for text in texts]
        if name is not None:
            cells = _formatted(name, format_spec, evaluator)
            texts = [text + cell for text, cell in zip(texts, cells, strict=True)]
            field_ends[name] = tuple(map(len, texts))
    if not field_ends:
        hint = "name a column in braces, as in `{a}`, and put quotes around the prompt"
        raise UserError("this prompt has no field, so every example would be the same", hint)
    return Prompts(tuple(texts), field_ends)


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

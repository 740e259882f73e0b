"""Fills prompt templates, noting where each field lies, and lists each example's answers."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from sys import intern
from typing import Any, TypeAlias

import numpy as np

from studyc.core.arrays import Ints
from studyc.core.turns import Turn
from studyc.data.evaluation import Evaluator
from studyc.data.table import is_nested, plain
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.evaluator import widest
from studyc.spec.expressions import MASK, template_pieces

Answer: TypeAlias = str | tuple[str, ...]
"""A text, or several of which any is correct."""
_SHOWN_MASK = "[MASK]"  # each model gets its own


@dataclass(frozen=True, eq=False)
class Prompts:
    texts: tuple[str, ...]
    fields: tuple[str, ...]
    """In the template's order. A name may recur."""
    offsets: Ints
    """Where each field starts and ends in each text, (texts, fields, 2)."""
    mask: int | None = None
    """Which of the fields is an encoder's mask."""
    turns: tuple[tuple[Turn, ...], ...] | None = None
    """Of each text, if they are transcripts."""
    parts: tuple[str, ...] = ()
    """The roles and outputs that act as further fields."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those of each example's `Encoded.fields`."""
        return self.fields + self.parts

    def take(self, indices: Ints) -> "Prompts":
        texts = tuple(self.texts[index] for index in indices)
        turns = self.turns and tuple(self.turns[index] for index in indices)
        return replace(self, texts=texts, offsets=self.offsets[indices], turns=turns)


def members_of(answer: Answer) -> tuple[str, ...]:
    return (answer,) if isinstance(answer, str) else answer


def answer_as_text(answer: Answer) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def fill(template: str, evaluator: Evaluator, warn: Callable[[str, str], None]) -> Prompts:
    prompts = filled(template, evaluator, warn)
    if len(prompts.fields) == (prompts.mask is not None):
        hint = "name a column in braces, as in `{a}`, and put quotes around the prompt"
        raise UserError("this prompt has no field, so every example would be the same", hint)
    if "" in prompts.texts:
        example = evaluator.table.describe(prompts.texts.index(""))
        raise UserError(f"the prompt is empty in {example}", "leave it out with `where`")
    return prompts


def filled(template: str, evaluator: Evaluator, warn: Callable[[str, str], None]) -> Prompts:
    """As `fill`, for a part of a prompt, which may be constant or empty."""
    pieces = template_pieces(template) or [("", None, "")]
    count = len(evaluator.table.rows)
    fields = tuple(name for _, name, _ in pieces if name)
    masks = [i for i, name in enumerate(fields) if name == MASK and not evaluator.has(MASK)]
    if masks[1:]:
        raise UserError("a prompt has at most one `{mask}`", "fill the others in")
    parts: list[Iterable[str]] = []
    lengths = np.zeros(count, dtype=np.int64)
    offsets = list[Ints]()
    for literal, name, format_spec in pieces:
        lengths += len(literal)
        parts.append(repeat(literal, count))
        limits.TEXT.check(lengths.sum() + count * widest(format_spec), "this prompt")
        if name is not None:
            is_mask = len(offsets) in masks
            cells = [_SHOWN_MASK] * count if is_mask else _formatted(name, format_spec, evaluator)
            parts.append(cells)
            lengths += (cell_lengths := np.fromiter(map(len, cells), dtype=np.int64))
            offsets.append(np.column_stack([lengths - cell_lengths, lengths]))
            if not is_mask:
                _warn_of_odd_cells(name, evaluator, warn)
    limits.PROMPT.check(lengths.max(), evaluator.table.describe(int(lengths.argmax())))
    limits.TEXT.check(lengths.sum(), "this prompt")
    texts = tuple(map(intern, map("".join, zip(*parts, strict=True))))  # words share a sentence
    places = np.stack(offsets, axis=1) if offsets else np.zeros((count, 0, 2), dtype=np.int64)
    return Prompts(texts, fields, places, next(iter(masks), None))


def answers_of(evaluator: Evaluator, name: str = "answer") -> tuple[Answer, ...]:
    answers: list[Answer] = []
    for index, cell in enumerate(evaluator.column(name)):
        members = tuple(dict.fromkeys(_members(cell, name)))
        limits.ANSWERS.check(len(members), f"`{name}`")
        if not members:
            raise _empty(name, index, evaluator)
        answers.append(members if members[1:] else members[0])
    return tuple(answers)


def foils_among(
    choices: tuple[Answer, ...], answers: tuple[Answer, ...], describe: Callable[[int], str]
) -> tuple[Answer, ...]:
    foils = []
    for index, (options, answer) in enumerate(zip(choices, answers, strict=True)):
        if stray := set(members_of(answer)) - set(members_of(options)):
            hint = "`answer` gives an option's text, as in `choices[label]`"
            raise UserError(
                f"the answer {min(stray)!r} is none of the `choices` in {describe(index)}", hint
            )
        if not (others := tuple(x for x in members_of(options) if x not in members_of(answer))):
            raise UserError(f"the `choices` have no wrong one in {describe(index)}", "list some")
        foils.append(others if others[1:] else others[0])
    return tuple(foils)


def required_texts(name: str, evaluator: Evaluator) -> list[str]:
    """A column as its source spelled it."""
    if None in (column := evaluator.column(name)):
        raise _empty(name, column.index(None), evaluator)
    return [str(cell) for cell in column]


def _members(cell: Any, name: str) -> Iterator[str]:
    if isinstance(cell, dict):
        hint = f"pick its text, as in `x[{next(iter(cell), 'text')!r}]`"
        raise UserError(f"`{name}` is a mapping, and no text or list of texts", hint)
    if isinstance(cell, list):
        yield from (member for item in cell for member in _members(item, name))
    elif cell is not None and cell != "":
        yield str(cell)


def _empty(name: str, index: int, evaluator: Evaluator) -> UserError:
    hint = f"fill it in, or leave such examples out: `where: {name} is not None`"
    return UserError(f"`{name}` is empty in {evaluator.table.describe(index)}", hint)


def _formatted(name: str, format_spec: str, evaluator: Evaluator) -> list[str]:
    def text(cell: Any) -> str:
        return format(plain(cell), format_spec) if format_spec else str(cell)

    try:
        return ["" if cell is None else text(cell) for cell in evaluator.column(name)]
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"`{{{name}:{format_spec}}}` cannot be formatted: {error}") from None


def _warn_of_odd_cells(name: str, evaluator: Evaluator, warn: Callable[[str, str], None]) -> None:
    column = evaluator.column(name)
    if empty := column.count(None):
        hint = f"if that is not meant, leave them out: `where: {name} is not None`"
        hint = hint if empty < len(column) else "if that is meant, as for zero shots, all is well"
        warn(f"`{{{name}}}` is empty in {empty:,} examples, and fills in nothing there", hint)
    if nested := next(filter(is_nested, column), None):
        hint = f'for its text, derive a column such as `"{_as_text(name, nested)}"`'
        warn(f"`{{{name}}}` is filled in as Python spells it: {str(nested)[:40]}", hint)


def _as_text(name: str, cell: Any) -> str:
    """An expression that gives the text in a cell of this shape."""
    if isinstance(cell, dict):
        longest = max(cell, key=lambda key: (key == "content", len(str(cell[key]))), default=None)
        return f"str({name}.get({longest!r}))"
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return f"' '.join({name})"
    if isinstance(cell, list):
        item = _as_text("x", cell[0]) if isinstance(cell[0], dict) else "str(x)"
        return f"' '.join([{item} for x in {name}])"
    return name

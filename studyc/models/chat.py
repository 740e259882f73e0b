"""Puts conversations into a model's chat template, and finds where each turn went.

The template is rendered twice, once with marks around every content. If the two texts differ only
by the marks, these show the places exactly. Otherwise the template is refused.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from studyc.core.turns import REASONING_KEYS, Turn
from studyc.errors import UserError, first_line

_DATE = "2025-01-01"
_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1""")
# Hides the function of transformers, which lets a template be given nothing but data.
_STOPPED_CLOCK = (
    "{% macro strftime_now(form) %}"
    "{{ fixed_dates.get(form) or raise_exception('it computes the format of a date') }}"
    "{% endmacro %}{{ '' }}"
)
_PRIVATE_USE = 0xF0000


class _Piece(NamedTuple):
    """Some characters of a transcript."""

    part: str
    start: int
    stop: int


@dataclass(frozen=True)
class Rendered:
    text: str
    pieces: Sequence[tuple[_Piece, int]]
    """Those that the template kept, each with where it starts in `text`."""

    def place_of(self, start: int, stop: int) -> tuple[int, int]:
        """Of some characters of the transcript."""

        def moved(offset: int, piece: _Piece, there: int) -> int:
            return there + min(max(offset, piece.start), piece.stop) - piece.start

        first = next((each for each in self.pieces if each[0].stop > start), self.pieces[-1])
        last = next((each for each in self.pieces[::-1] if each[0].start < stop), first)
        return moved(start, *first), max(moved(start, *first), moved(stop, *last))

    def places_of(self, part: str) -> list[tuple[int, int]]:
        return [(at, at + p.stop - p.start) for p, at in self.pieces if p.part == part]


@dataclass(frozen=True)
class Chat:
    system: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    is_open: bool = False
    """Whether a last turn of the assistant's is left unfinished, for the model to go on with."""

    def apply(
        self, tokenizer: Any, texts: Sequence[str], turns: Sequence[Sequence[Turn]] | None
    ) -> Iterator[Rendered]:
        """Without `turns`, each text is one message of the user's."""
        if not tokenizer.chat_template:
            raise UserError("the model has no chat template", "use a `prompt` without `chat: true`")
        for index, text in enumerate(texts):
            yield self._rendered(
                tokenizer, text, turns[index] if turns else [Turn("user", 0, 0, len(text))]
            )

    def unread_options(self, tokenizer: Any) -> list[str]:
        words = set(re.findall(r"\w+", str(tokenizer.chat_template)))
        words |= {"date"} if "strftime_now" in words else set()
        return [name for name in self.options if name not in words]

    def _rendered(self, tokenizer: Any, text: str, turns: Sequence[Turn]) -> Rendered:
        whole = self._render(tokenizer, text, turns, {})
        if self.system is not None and self.system.strip() not in whole:
            hint = "put its text at the start of the prompt"
            raise UserError("the chat template leaves out the `system` message", hint)
        # Marks outside a content's spaces would keep a template from trimming them.
        for pieces in dict.fromkeys(_pieces(text, turns, trims=trims) for trims in (False, True)):
            free = (chr(code) for code in count(_PRIVATE_USE) if chr(code) not in whole)
            marks = dict(zip(pieces, free, strict=False))
            marked = self._render(tokenizer, text, turns, marks)
            if marked.translate(dict.fromkeys(map(ord, marks.values()))) == whole:
                kept = list(_kept(text, marked, marks))
                if not kept:
                    raise UserError(
                        f"the conversation {text[:60]!r} has no content",
                        "leave it out with `where`",
                    )
                if self.is_open and turns[-1].role == "assistant":
                    whole = _left_open(whole, text, turns[-1], *kept[-1])
                return Rendered(whole, kept)
        message = f"the chat template rewrites the messages of {text[:60]!r}"
        message += ", so their tokens cannot be found"
        raise UserError(message, "write the template's tokens into a `prompt` yourself")

    def _render(
        self, tokenizer: Any, text: str, turns: Sequence[Turn], marks: Mapping[_Piece, str]
    ) -> str:
        def content(start: int, stop: int) -> str:
            parts = []
            for piece, mark in marks.items():
                if start <= piece.start and piece.stop <= stop:
                    parts += [text[start : piece.start], mark, text[piece.start : piece.stop], mark]
                    start = piece.stop
            return "".join(parts) + text[start:stop]

        messages = [] if self.system is None else [{"role": "system", "content": self.system}]
        for turn in turns:
            messages.append({"role": turn.role, "content": content(turn.start, turn.stop)})
            if turn.reasoning_start < turn.reasoning_stop <= turn.start:
                messages[-1] |= dict.fromkeys(
                    REASONING_KEYS, content(turn.reasoning_start, turn.reasoning_stop)
                )
        # An empty last turn is just where the model would begin.
        is_to_begin = (
            self.is_open
            and turns[-1].role == "assistant"
            and not "".join(messages[-1].values()).removeprefix("assistant")
        )
        try:
            template = tokenizer.get_chat_template(tools=self.options.get("tools"))
            rendered: str = tokenizer.apply_chat_template(
                messages[:-1] if is_to_begin else messages,
                tokenize=False,
                add_generation_prompt=is_to_begin or turns[-1].role != "assistant",
                chat_template=_STOPPED_CLOCK + template,
                fixed_dates={form: self._today(form) for _, form in _CALL.findall(template)},
                **self.options,
            )
        except Exception as error:  # a template may raise anything
            hint = "check the roles, `system` and `chat_options` against the model's page"
            raise UserError(
                f"the chat template fails on {text[:60]!r}: {first_line(error)}", hint
            ) from None
        return rendered

    def _today(self, form: str) -> str:
        return datetime.fromisoformat(str(self.options.get("date", _DATE))).strftime(form)


def _pieces(text: str, turns: Sequence[Turn], *, trims: bool) -> tuple[_Piece, ...]:
    pieces = []
    for turn in turns:
        for part, start, stop in (
            ("reasoning", turn.reasoning_start, turn.reasoning_stop),
            (turn.role, turn.said, turn.stop),
        ):
            said = text[start:stop]
            if said.strip():
                spaces = len(said) - len(said.lstrip()), len(said) - len(said.rstrip())
                pieces.append(_Piece(part, start + trims * spaces[0], stop - trims * spaces[1]))
    return tuple(pieces)


def _kept(text: str, marked: str, marks: Mapping[_Piece, str]) -> Iterator[tuple[_Piece, int]]:
    """A template may drop reasoning, as many do of earlier turns. All else must stand once."""
    every = dict.fromkeys(map(ord, marks.values()))
    for piece, mark in marks.items():
        before, *rest = marked.split(mark)
        if len(rest) == 2 and rest[0] == text[piece.start : piece.stop]:
            yield piece, len(before.translate(every))
        elif rest or piece.part != "reasoning":
            deed = "repeats or rewrites" if rest else "leaves out"
            content = text[piece.start : piece.stop]
            message = f"the chat template {deed} the {piece.part}'s {content[:60]!r}"
            raise UserError(
                message,
                "move that text to another turn, or write the template's tokens into a `prompt`",
            )


def _left_open(whole: str, text: str, turn: Turn, last: _Piece, there: int) -> str:
    """Cut after the last turn's content, with any spaces at its end that the template keeps."""
    if last.stop <= min(turn.start, turn.reasoning_start or turn.start):  # the turn is empty
        return whole
    end = there + last.stop - last.start
    rest = text[last.stop : turn.stop]
    return whole[: end + max(n for n in range(len(rest) + 1) if whole.startswith(rest[:n], end))]

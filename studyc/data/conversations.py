"""Turns a task's `messages` into prompts that know where each turn lies."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from studyc.core.turns import REASONING_KEYS, Turn
from studyc.data.evaluation import Evaluator
from studyc.data.prompts import Prompts, fill, filled
from studyc.errors import UserError, listing
from studyc.spec import limits
from studyc.spec.conversations import ROLES, Message
from studyc.spec.study import Task

Warn = Callable[[str, str], None]
_ROLES = {role: role for role in (*ROLES, "tool", "developer")}
_ROLES |= {"human": "user", "gpt": "assistant", "model": "assistant"}  # ShareGPT's and Gemini's
# Some templates open the tag themselves, so that a saved reply has only the closing one.
_THINKING = re.compile(r"(?s)\A(?:\s*<think>)?(.*?)</think>")
THINK = "<think>"
_FORM = "a conversation is a list of `{role, content}`, or of `{from, value}`"

_Said = tuple[str, str, str]
"""A role, its content, and any reasoning that is kept apart from that."""


def prompts_of(task: Task, variant: str, evaluator: Evaluator, warn: Warn) -> Prompts:
    if task.messages is None:
        prompts = fill(task.prompt[variant], evaluator, warn)
    elif isinstance(task.messages, str):
        prompts = _of_column(task.messages, evaluator)
    else:
        prompts = _of_templates(task.messages, evaluator, warn)
    return replace(prompts, parts=task.parts_in(variant))


def reasoning_in(reply: str, *, is_open: bool = False) -> tuple[range, int]:
    """The characters between thinking tags, and where the rest begins.

    Reasoning that is cut off runs to the end. It `is_open` if the prompt has opened the tag.
    """
    if thinking := _THINKING.match(reply):
        return range(*thinking.span(1)), thinking.end()
    if is_open or reply.lstrip().startswith(THINK):
        return range(0 if is_open else reply.index(THINK) + len(THINK), len(reply)), len(reply)
    return range(0), 0


def _of_templates(messages: Sequence[Message], evaluator: Evaluator, warn: Warn) -> Prompts:
    contents = [filled(message.content, evaluator, warn) for message in messages]
    if not any(each.fields for each in contents):
        hint = "name a column in braces, as in `{a}`, and put quotes around the content"
        raise UserError("no message has a field, so every example would be the same", hint)
    limits.TEXT.check(sum(len(text) for each in contents for text in each.texts), "`messages`")
    said = (
        [(message.role, text, "") for message, text in zip(messages, texts, strict=True)]
        for texts in zip(*(each.texts for each in contents), strict=True)
    )
    texts, turns = _transcripts(said, evaluator)
    starts = np.array([[turn.start for turn in each] for each in turns])
    offsets = [each.offsets + starts[:, i, None, None] for i, each in enumerate(contents)]
    fields = tuple(name for each in contents for name in each.fields)
    return Prompts(texts, fields, np.concatenate(offsets, axis=1), turns=turns)


def _of_column(name: str, evaluator: Evaluator) -> Prompts:
    def said() -> Iterator[list[_Said]]:
        for index, cell in enumerate(evaluator.column(name)):
            try:
                yield _messages_in(name, cell)
            except UserError as error:
                message = f"in {evaluator.table.describe(index)}, {error.message}"
                raise UserError(message, error.hint) from None

    texts, turns = _transcripts(said(), evaluator)
    limits.TEXT.check(sum(map(len, texts)), f"`{name}`")
    return Prompts(texts, (), np.zeros((len(texts), 0, 2), dtype=np.int64), turns=turns)


def _messages_in(name: str, cell: Any) -> list[_Said]:
    if isinstance(cell, str):
        raise UserError(f"`{name}` is text", f"if it spells a list, write `lists: [{name}]`")
    if not cell or not isinstance(cell, list):
        raise UserError(f"`{name}` holds no list of messages", _FORM)
    return [_said(f"message {number}", message) for number, message in enumerate(cell, start=1)]


def _said(which: str, message: Any) -> _Said:
    if not isinstance(message, dict):
        raise UserError(f"{which} is no mapping", _FORM)
    keys = {str(key).casefold(): value for key, value in message.items() if value is not None}
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if keys.get("tool_calls") or keys.get("function_call"):
        hint = "write the call into its `content`, or leave the example out with `where`"
        raise UserError(f"{which} has a call of a tool, which studyc does not read", hint)
    if role is None or content is None:
        raise UserError(f"{which} has no `{'role' if role is None else 'content'}`", _FORM)
    if (known := _ROLES.get(str(role).strip().casefold())) is None:
        raise UserError(f"{which} has the unknown role `{role}`", f"use {listing(_ROLES)}")
    reasoning = next((str(keys[key]) for key in REASONING_KEYS if keys.get(key)), "")
    return known, _text_of(which, content), reasoning * (known == "assistant")


def _text_of(which: str, content: Any) -> str:
    """Content may also be a list of parts, as in OpenAI's and Anthropic's formats."""
    if isinstance(content, list):
        return "".join(_text_of(which, part) for part in content)
    if isinstance(content, dict) and content.get("type", "text") == "text" and "text" in content:
        return str(content["text"])
    if isinstance(content, dict):
        raise UserError(f"{which} has content that is no text", "leave it out with `where`")
    return str(content)


def _transcripts(
    conversations: Iterable[Sequence[_Said]], evaluator: Evaluator
) -> tuple[tuple[str, ...], tuple[tuple[Turn, ...], ...]]:
    """Each as a text for people to read, with the places of its turns in that text."""
    texts, every = [], []
    for index, conversation in enumerate(conversations):
        text, turns = "", []
        for role, content, apart in conversation:
            text += "\n\n" * bool(text) + f"{role}: "
            reasoning, rest = reasoning_in(content) if role == "assistant" else (range(0), 0)
            reasoning = range(len(text) + reasoning.start, len(text) + reasoning.stop)
            if apart:
                text += "<think>"
                reasoning, rest = range(len(text), len(text) + len(apart)), 0
                text += f"{apart}</think>"
            start = len(text)
            text += content
            turns.append(
                Turn(role, start, start + rest, len(text), reasoning.start, reasoning.stop)
            )
        if len(text) > limits.PROMPT.most:
            limits.PROMPT.check(len(text), evaluator.table.describe(index))
        texts.append(text)
        every.append(tuple(turns))
    return tuple(texts), tuple(every)

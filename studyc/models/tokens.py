"""Turns prompts and answers into tokens. Text is always tokenised whole, never in pieces."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from studyc.errors import UserError
from studyc.models.checkpoints import Checkpoint
from studyc.models.queries import Query, Tokens

Merge = Literal["space", "text"]
_Split = tuple[str, Tokens, Tokens, Merge | None]  # a prompt, its answer's two spellings, any merge

_PLACEHOLDER = "\x00prompt\x00"
_TAKES_A_SPACE = re.compile(r"(\w[\"')\]]?|[.,:;?!]|\s[=>-]+)\Z")


@dataclass(frozen=True)
class Encoded:
    """One example as a model sees it."""

    prompt: Tokens
    fields: tuple[int, ...]
    """The position of each field's last token."""
    answer: Tokens = ()
    respelled: Tokens = ()
    """The answer with its leading space toggled, which the model is free to prefer."""
    merge: Merge | None = None
    """What the answer's first token swallowed from the prompt, when tokenised together."""


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        from transformers import AutoTokenizer

        self._source = checkpoint.source
        if checkpoint.file is not None:
            hint = "keep tasks with a prompt from it with `tasks`"
            raise UserError(f"`{self._source}` reads moves of Othello, and no text", hint)
        self._inner = checkpoint.load(AutoTokenizer, "tokenizer")
        if not self._inner.is_fast or not self._ids(["a"])[0]:
            hint = "save one beside the model, as tokenizer.json"
            raise UserError(f"`{self._source}` has no tokenizer that reports offsets", hint)
        self._extensions: dict[tuple[Tokens, int], bool] = {}

    def encode(
        self,
        prompts: Sequence[str],
        field_ends: Mapping[str, Sequence[int]],
        answers: Sequence[str] | None,
        *,
        chat: bool = False,
        bos: bool | None = None,
    ) -> list[Encoded]:
        texts, shifts = self._as_chat(prompts) if chat else (list(prompts), [0] * len(prompts))
        parts: list[_Split] = [(text, (), (), None) for text in texts]
        if answers is not None:
            parts = self._split_answers(texts, answers)

        if bos is None and not chat:
            bos = self._inner("a")["input_ids"][0] == self._inner.bos_token_id or None
        batch = self._tokenise([part[0] for part in parts], return_offsets_mapping=True)
        encoded = []
        for i, (ids, spans) in enumerate(zip(batch.input_ids, batch.offset_mapping, strict=True)):
            prompt = self._with_start(tuple(ids), bos)
            if not prompt:
                raise UserError(f"the prompt {prompts[i]!r} has no tokens")
            added = len(prompt) - len(ids)
            fields = [
                _last_before(spans, shifts[i] + ends[i]) + added for ends in field_ends.values()
            ]
            encoded.append(Encoded(prompt, tuple(fields), *parts[i][1:]))
        return encoded

    def is_correct(self, query: Query, predicted: Tokens) -> bool:
        """Whether greedy decoding yields the targets and, if asked, then ends the word."""
        if predicted[: len(query.targets)] != query.targets:
            return False
        return not (query.look_past and self._extends(query.targets, predicted[-1]))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._inner.decode(list(tokens)))

    def pieces(self, tokens: Tokens) -> list[str]:
        """Each token's text. Decoding one alone would lose its leading space in some models."""
        ends = [len(self.decode(tokens[: i + 1])) for i in range(len(tokens))]
        text = self.decode(tokens)
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def _extends(self, answer: Tokens, token: int) -> bool:
        if (answer, token) not in self._extensions:
            before = self.decode(answer)
            after = self.decode((*answer, token))[len(before) :]
            self._extensions[answer, token] = before[-1:].isalnum() and after[:1].isalnum()
        return self._extensions[answer, token]

    def _split_answers(self, texts: list[str], answers: Sequence[str]) -> list[_Split]:
        spellings = [_spellings(text, answer) for text, answer in zip(texts, answers, strict=True)]
        likely, other = (
            self._ids([text + pair[k] for text, pair in zip(texts, spellings, strict=True)])
            for k in (0, 1)
        )
        parts: list[_Split] = []
        for i, (text, prompt) in enumerate(zip(texts, self._ids(texts), strict=True)):
            if answer := _after(prompt, likely[i]):
                respelled = _after(prompt, other[i])
                parts.append((text, answer, respelled if respelled[:1] != answer[:1] else (), None))
            elif answer := _after(self._ids([text.rstrip(" ")])[0], likely[i]):
                parts.append((text.rstrip(" "), answer, (), "space"))
            else:
                parts.append((text, self._alone(spellings[i][0]), (), "text"))
        return parts

    def _alone(self, answer: str) -> Tokens:
        """An answer's tokens after a line break, where no tokenizer adds a space of its own."""
        if tokens := _after(*self._ids(["\n", "\n" + answer])):
            return tokens
        hint = "end the prompt at a boundary between tokens"
        raise UserError(f"the answer {answer!r} has no tokens of its own after its prompt", hint)

    def _as_chat(self, prompts: Sequence[str]) -> tuple[list[str], list[int]]:
        """The templated texts, and the offset of each prompt in its text."""
        if not self._inner.chat_template:
            raise UserError(f"`{self._source}` has no chat template", "remove `chat: true`")
        chats = [[{"role": "user", "content": text}] for text in (_PLACEHOLDER, *prompts)]
        probe, *texts = self._inner.apply_chat_template(
            chats, tokenize=False, add_generation_prompt=True
        )
        start = probe.index(_PLACEHOLDER)
        # Some templates trim the message.
        return texts, [
            start if text.startswith(prompt, start) else start - len(prompt) + len(prompt.lstrip())
            for text, prompt in zip(texts, prompts, strict=True)
        ]

    def _with_start(self, tokens: Tokens, wanted: bool | None) -> Tokens:
        start = self._inner.bos_token_id
        if wanted and start is None:
            raise UserError(f"`{self._source}` has no start token", "remove `bos: true`")
        if wanted is None or wanted == (tokens[:1] == (start,)):
            return tokens
        return (start, *tokens) if wanted else tokens[1:]

    def _ids(self, texts: list[str]) -> list[Tokens]:
        return [tuple(ids) for ids in self._tokenise(texts).input_ids]

    def _tokenise(self, texts: list[str], **options: bool) -> Any:
        return self._inner(texts, add_special_tokens=False, verbose=False, **options)


@lru_cache(maxsize=4)
def tokenizer_for(checkpoint: Checkpoint) -> Tokenizer:
    return Tokenizer(checkpoint)


def _spellings(prompt: str, answer: str) -> tuple[str, str]:
    """The answer as it most likely follows the prompt, and its other spelling."""
    bare = answer.lstrip(" ")
    if prompt[-1:].isspace():
        return bare, bare
    spaced = bare != answer or _TAKES_A_SPACE.search(prompt[-8:])
    return (" " + bare, bare) if spaced else (bare, " " + bare)


def _after(prefix: Tokens, tokens: Tokens) -> Tokens:
    return tokens[len(prefix) :] if tokens[: len(prefix)] == prefix else ()


def _last_before(spans: list[tuple[int, int]], end: int) -> int:
    return max((index for index, (start, _) in enumerate(spans) if start < end), default=0)

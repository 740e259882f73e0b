"""Turns prompts and answers into tokens. Text is always tokenised whole, never in pieces."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any, Literal

from studyc.errors import UserError
from studyc.models.adapters import adapter_of
from studyc.models.chat import Chat
from studyc.models.checkpoints import Checkpoint
from studyc.models.queries import Query, Tokens
from studyc.models.spelling import begins_a_letter, is_in_word, spellings

Merge = Literal["space", "text"]

NO_TOKEN = -1
"""The position of a field that is empty."""
_AT_ONCE = 4096  # texts; the tokenizer's own records take many times their size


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
    """What an answer's first token swallowed from the prompt, when tokenised together."""
    others: tuple[Tokens, ...] = ()
    """The other correct answers: two entries for each, as `answer` and `respelled` are."""

    @property
    def candidates(self) -> tuple[Tokens, ...]:
        """Every way to be correct. Some entries are empty."""
        return self.answer, self.respelled, *self.others

    def answering(self, candidate: int) -> "Encoded":
        return replace(self, answer=self.candidates[candidate], respelled=(), others=())


@dataclass(frozen=True)
class _Text:
    tokens: Tokens
    spans: list[tuple[int, int]]

    def cut_at(self, offset: int) -> "_Text | None":
        """The tokens before an offset, if some follow it and none lies across it."""
        count = sum(end <= offset and start < offset for start, end in self.spans)
        if 0 < count < len(self.spans) and self.spans[count - 1][1] == offset:
            return _Text(self.tokens[:count], self.spans[:count])
        return None


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._source = checkpoint.source
        self._inner = adapter_of(checkpoint).load_tokenizer(checkpoint)
        if not self._inner.is_fast or not self._ids("a"):
            hint = "save one beside the model, as tokenizer.json"
            raise UserError(f"`{self._source}` has no tokenizer that reports offsets", hint)
        sample = self._inner("a", return_special_tokens_mask=True)
        added = takewhile(bool, sample["special_tokens_mask"])
        self._start: Tokens = tuple(sample["input_ids"][: len(list(added))])
        """What the tokenizer puts before a text, whatever it calls that."""
        self._extensions: dict[tuple[Tokens, int], bool] = {}

    def encode(
        self,
        prompts: Sequence[str],
        field_ends: Mapping[str, Sequence[int]],
        answers: Sequence[str | Sequence[str]] | None,
        *,
        exact: bool = False,
        chat: Chat | bool | None = None,
        bos: bool | None = None,
    ) -> list[Encoded]:
        """Each of `answers` is a text, or several of which any is correct."""
        texts, shifts = list(prompts), [0] * len(prompts)
        if chat:
            texts, shifts = (Chat() if chat is True else chat).apply(self._inner, prompts)
        elif bos is None and self._start:
            bos = True
        members = [[a] if isinstance(a, str) else a for a in answers or [()] * len(texts)]
        spelled = [
            [way for answer in own for way in spellings(text, answer, exact=exact)]
            for text, own in zip(texts, members, strict=True)
        ]
        joints = self._tokenised(t + way for t, w in zip(texts, spelled, strict=True) for way in w)

        encoded = []
        for i, alone in enumerate(self._tokenised(iter(texts))):
            together = list(islice(joints, len(spelled[i])))
            cuts = (self._prompt_in(joint, texts[i], alone) for joint in together[::2])
            own, merge = min(cuts, key=lambda cut: cut[0].spans[-1:], default=(alone, None))
            if not (prompt := self._with_start(own.tokens, bos)):
                raise UserError(f"the prompt {prompts[i]!r} has no tokens")
            added = len(prompt) - len(own.tokens)
            fields = tuple(
                max(0, _last_before(own.spans, shifts[i] + ends[i]) + added)
                if ends[i]
                else NO_TOKEN
                for ends in field_ends.values()
            )
            candidates: list[Tokens] = []
            for way, *pair in zip(spelled[i][::2], together[::2], together[1::2], strict=True):
                likely, other = (_after(own.tokens, each.tokens) for each in pair)
                if not likely:
                    likely, other, merge = self._alone(way), (), "text"
                candidates += [likely, other if other[:1] != likely[:1] else ()]
            answer, respelled, *others = candidates or [(), ()]
            encoded.append(Encoded(prompt, fields, answer, respelled, merge, tuple(others)))
        return encoded

    def unread_options(self, chat: Chat) -> list[str]:
        return chat.unread_options(self._inner)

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
            if self.decode([token]).startswith("\ufffd"):  # only some bytes of a character
                goes_on = begins_a_letter(self._bytes(token))
            else:
                goes_on = is_in_word(self.decode((*answer, token))[len(before) :][:1])
            self._extensions[answer, token] = is_in_word(before[-1:]) and goes_on
        return self._extensions[answer, token]

    def _bytes(self, token: int) -> bytes:
        """Of SentencePiece's `<0xC3>`, or of a piece in the alphabet of byte-level BPE."""
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        piece = self._inner.convert_ids_to_tokens(token)
        if fallback := re.fullmatch(r"<0x(\w\w)>", piece):
            return bytes.fromhex(fallback[1])
        alphabet = {character: byte for byte, character in bytes_to_unicode().items()}
        return bytes(alphabet[character] for character in takewhile(alphabet.__contains__, piece))

    def _prompt_in(self, joint: _Text, text: str, alone: _Text) -> tuple[_Text, Merge | None]:
        """The prompt's tokens as they are before its answer.

        GPT-2 has one token for a blank line at the end of a text, but two where a word follows.
        """
        if _after(alone.tokens, joint.tokens):
            return alone, None
        if cut := joint.cut_at(len(text)):
            return cut, None
        [short] = self._tokenised(iter([text.rstrip(" ")]))
        return (short, "space") if _after(short.tokens, joint.tokens) else (alone, None)

    def _alone(self, answer: str) -> Tokens:
        """An answer's tokens after a line break, where no tokenizer adds a space of its own."""
        if tokens := _after(self._ids("\n"), self._ids("\n" + answer)):
            return tokens
        hint = "end the prompt at a boundary between tokens"
        raise UserError(f"the answer {answer!r} has no tokens of its own after its prompt", hint)

    def _with_start(self, tokens: Tokens, wanted: bool | None) -> Tokens:
        bos = self._inner.bos_token_id
        starts = [start for start in (self._start, (bos,)) if start and start != (None,)]
        if wanted and not starts:
            raise UserError(f"`{self._source}` has no start token", "remove `bos: true`")
        present = next((start for start in starts if tokens[: len(start)] == start), ())
        if wanted is None or wanted == bool(present):
            return tokens
        return starts[0] + tokens if wanted else tokens[len(present) :]

    def _ids(self, text: str) -> Tokens:
        return next(self._tokenised(iter([text]))).tokens

    def _tokenised(self, texts: Iterator[str]) -> Iterator[_Text]:
        options: dict[str, Any] = {"add_special_tokens": False, "return_offsets_mapping": True}
        while some := list(islice(texts, _AT_ONCE)):
            batch = self._inner(some, verbose=False, **options)
            yield from map(_Text, map(tuple, batch.input_ids), batch.offset_mapping)


@lru_cache(maxsize=4)
def tokenizer_for(checkpoint: Checkpoint) -> Tokenizer:
    return Tokenizer(checkpoint)


def _after(prefix: Tokens, tokens: Tokens) -> Tokens:
    return tokens[len(prefix) :] if tokens[: len(prefix)] == prefix else ()


def _last_before(spans: list[tuple[int, int]], end: int) -> int:
    return max((index for index, (start, _) in enumerate(spans) if start < end), default=0)

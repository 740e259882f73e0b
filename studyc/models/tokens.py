"""Turns prompts and answers into tokens. Text is always tokenised whole, never in pieces."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice, repeat, takewhile
from typing import Any

from studyc.core.turns import Turn
from studyc.errors import UserError
from studyc.models.adapters import adapter_of
from studyc.models.chat import Chat
from studyc.models.checkpoints import Checkpoint
from studyc.models.encoded import Encoded, Merge, Tokenised
from studyc.models.noise import TOKEN_MASK
from studyc.models.queries import Query, Tokens, span_of
from studyc.models.spelling import IN_NUMBERS, begins_a_letter, goes_on, is_in_word, spellings

Offsets = Sequence[Sequence[int]]
"""Where each field of one prompt starts and ends, in characters."""
_AT_ONCE = 4096  # texts; the tokenizer's own records take many times their size


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._source = checkpoint.source
        self._inner = adapter_of(checkpoint).load_tokenizer(checkpoint)
        hint = "save the model's own beside it, with the tokenizer's `save_pretrained`"
        # Where it finds no files, transformers makes one that has only its special tokens.
        if len(self._inner) <= len(self._inner.all_special_ids):
            raise UserError(f"`{self._source}` was saved without its tokenizer", hint)
        if not self._inner.is_fast or not self._ids("a"):
            raise UserError(f"`{self._source}` has no tokenizer that reports offsets", hint)
        sample = self._inner("a", return_special_tokens_mask=True)
        added = takewhile(bool, sample["special_tokens_mask"])
        self._start: Tokens = tuple(sample["input_ids"][: len(list(added))])
        """What the tokenizer puts before a text, whatever it calls that."""
        added = takewhile(bool, reversed(sample["special_tokens_mask"]))
        self._end: Tokens = tuple(sample["input_ids"][::-1][: len(list(added))][::-1])
        self._extensions: dict[tuple[Tokens, Tokens], bool] = {}

    def encode(
        self,
        prompts: Sequence[str],
        fields: Iterable[Offsets] | None,
        answers: Sequence[str | Sequence[str]] | None,
        *,
        exact: bool = False,
        chat: Chat | bool | None = None,
        bos: bool | None = None,
        turns: Sequence[Sequence[Turn]] | None = None,
        parts: Sequence[str] = (),
    ) -> list[Encoded]:
        """For a causal model. Each of `answers` is a text, or several of which any is correct.

        `turns` make the prompts transcripts, and each of `parts` names a role to find in them.
        """
        texts = list(prompts)
        chats = []
        if chat:
            try:
                chats = list((Chat() if chat is True else chat).apply(self._inner, prompts, turns))
            except UserError as error:
                raise UserError(f"in `{self._source}`, {error.message}", error.hint) from None
            texts = [each.text for each in chats]
        elif bos is None and self._start:
            bos = True
        members = _members(answers, len(texts))
        spelled = [
            [way for answer in item for way in spellings(text, answer, exact=exact)]
            for text, item in zip(texts, members, strict=True)
        ]
        joints = self._tokenised(t + way for t, w in zip(texts, spelled, strict=True) for way in w)

        encoded = []
        pairs = zip(self._tokenised(iter(texts)), fields or repeat(()), strict=False)
        for i, (alone, offsets) in enumerate(pairs):
            together = list(islice(joints, len(spelled[i])))
            cuts = (self._prompt_in(joint, texts[i], alone) for joint in together[::2])
            item, merge = min(cuts, key=lambda cut: cut[0].spans[-1:], default=(alone, None))
            if not (prompt := self._with_start(item.tokens, bos)):
                raise UserError(f"the prompt {prompts[i]!r} has no tokens")
            added = len(prompt) - len(item.tokens)
            places = [(0, len(prompts[i])), *offsets]
            places = [chats[i].place_of(*place) for place in places] if chats else places
            whole, *spans = (item.covering(start, end, added) for start, end in places)
            roles = (
                span_of(
                    token
                    for place in (chats[i].places_of(part) if chats else ())
                    for token in item.covering(*place, added)
                )
                for part in parts
            )
            candidates: list[Tokens] = []
            for first in range(0, len(together), 2):
                way, other_way = spelled[i][first : first + 2]
                likely, other = (_after(item.tokens, t.tokens) for t in together[first : first + 2])
                if not likely:
                    likely = self._alone(way)
                    other = ()
                    merge = "text"
                elif not (other or is_in_word(texts[i][-1:])):  # as where `.path` is one token
                    other = self._after_a_line_break(other_way)
                candidates += [likely, other if other[:1] != likely[:1] else ()]
            answer, respelled, *others = candidates or [(), ()]
            encoded.append(
                Encoded(
                    prompt,
                    (*spans, *roles),
                    whole,
                    answer,
                    respelled,
                    merge,
                    tuple(others),
                    n_parts=len(parts),
                )
            )
        return encoded

    def encode_masked(
        self,
        prompts: Sequence[str],
        fields: Iterable[Offsets],
        answers: Sequence[str | Sequence[str]] | None,
        *,
        mask: int | None,
        exact: bool = False,
        bos: bool | None = None,
    ) -> list[Encoded]:
        """For an encoder. The field at the index `mask` becomes its mask token."""
        token = self._inner.mask_token
        offsets = list(fields)
        if mask is not None and token is None:
            raise UserError(f"`{self._source}` has no mask token", "remove `{mask}`")
        texts = list(prompts)
        members = _members(answers, len(prompts))
        for i in range(len(texts) if mask is not None else 0):
            texts[i], offsets[i] = _filled(prompts[i], offsets[i], mask or 0, token)
        encoded = []
        opening = () if bos is False else self._start
        for text, filled, places, listed in zip(
            texts, self._tokenised(iter(texts)), offsets, members, strict=True
        ):
            if not filled.tokens:
                raise UserError(f"the prompt {text!r} has no tokens")
            parts = tuple(filled.covering(start, end, len(opening)) for start, end in places)
            prompt = opening + filled.tokens + self._end
            at = None if mask is None else parts[mask][-1]
            fillings = (_filled(text, places, mask or 0, each) for each in listed)
            ways = [way for each in fillings for way in self._at_mask(*each, mask or 0, exact)]
            answer, respelled, *others = ways or [(), ()]
            whole = range(len(opening), len(opening) + len(filled.tokens))
            encoded.append(
                Encoded(prompt, parts, whole, answer, respelled, None, tuple(others), False, at)
            )
        return encoded

    def _at_mask(
        self, text: str, offsets: Offsets, mask: int, exact: bool
    ) -> tuple[Tokens, Tokens]:
        """An answer's tokens in place of the mask, and its other spelling if that is one token.

        A mask token swallows the space before it, so the model cannot tell whether there is one.
        """
        [whole], (start, end) = self._tokenised(iter([text])), offsets[mask]
        covered = whole.covering(start, end)
        tokens = whole.tokens[covered.start : covered.stop]
        spans = whole.spans[covered.start : covered.stop]
        if not tokens or self._inner.unk_token_id in tokens:
            message = f"`{self._source}` has no tokens for the answer {text[start:end]!r}"
            raise UserError(message, "leave it out with `where`")
        if text[spans[0][0] : spans[-1][1]].strip() != text[start:end].strip():
            message = f"in {text[:60]!r}, the answer shares a token with what stands beside it"
            raise UserError(message, "put spaces around `{mask}`")
        spaced = _after(self._ids("a"), self._ids(f"a {text[start:end].strip()}"))
        if exact or len(spaced) != 1 or spaced == tokens or self._inner.unk_token_id in spaced:
            return tokens, ()
        return (tokens, spaced) if len(tokens) == 1 else (spaced, ())

    @property
    def adds_start_token(self) -> bool:
        return bool(self._start)

    @property
    def has_start_token(self) -> bool:
        return self.adds_start_token or self._inner.bos_token_id is not None

    @property
    def end_token(self) -> int | None:
        token: int | None = self._inner.eos_token_id
        return token

    def unread_options(self, chat: Chat) -> list[str]:
        return chat.unread_options(self._inner)

    def is_correct(self, query: Query, predicted: Tokens) -> bool:
        """Whether greedy decoding yields the targets and, if asked, then ends the word."""
        if predicted[: len(query.targets)] != query.targets:
            return False
        return not (
            query.look_past and self._extends(query.targets, predicted[len(query.targets) :])
        )

    def may_go_on(self, answer: Tokens, token: int) -> bool:
        """Whether it takes one more token to tell, as when a point follows a number."""
        before = self.decode(answer)
        following = self.text_after(answer, (token,))
        return before[-1:].isdigit() and following in IN_NUMBERS

    def ends_a_word(self, prompt: Tokens) -> bool:
        """Whether a word after these tokens needs a space, whatever the model would prefer."""
        return is_in_word(self.decode(prompt[-4:])[-1:])

    def count_unknown(self, tokens: Tokens) -> int:
        unknown = self._inner.unk_token_id
        # GPT-2 gives its end token that name too, and has tokens for any text.
        return 0 if unknown == self._inner.eos_token_id else tokens.count(unknown)

    def text_after(self, before: Tokens, tokens: Tokens) -> str:
        """Decoded alone, they would lose their leading space in some models."""
        return self.decode(before + tokens)[len(self.decode(before)) :]

    def reply(self, prompt: Tokens, tokens: Tokens) -> str:
        """The text of generated tokens, without a last one that only ends it."""
        return self.text_after(prompt[-1:], self.without_end(tokens))

    def without_end(self, tokens: Tokens) -> Tokens:
        return tokens[:-1] if tokens and tokens[-1] in self._special else tokens

    @cached_property
    def _special(self) -> set[int]:
        return {i for i, token in self._inner.added_tokens_decoder.items() if token.special}

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._inner.decode([token & TOKEN_MASK for token in tokens]))

    def pieces(self, tokens: Tokens) -> list[str]:
        """Each token's text. A character that spans several tokens belongs to the first."""
        pieces = list[str]()
        before: Tokens = ()
        for end in range(1, len(tokens) + 1):
            pending = tokens[len(pieces) : end]
            text = self.text_after(before, pending)
            is_partial = text.endswith("\ufffd") and len(pending) < 4 and end < len(tokens)
            if not is_partial:
                pieces += [text, *[""] * (len(pending) - 1)]
                before = pending
        return pieces

    def _extends(self, answer: Tokens, following: Tokens) -> bool:
        if (answer, following) not in self._extensions:
            before = self.decode(answer)
            if self.decode(following[:1]).startswith("\ufffd"):  # only some bytes of a character
                extends = is_in_word(before[-1:]) and begins_a_letter(self._bytes(following[0]))
            else:
                extends = goes_on(before, self.text_after(answer, following))
            self._extensions[answer, following] = extends
        return self._extensions[answer, following]

    def _bytes(self, token: int) -> bytes:
        """Of SentencePiece's `<0xC3>`, or of a piece in the alphabet of byte-level BPE."""
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        piece = self._inner.convert_ids_to_tokens(token)
        if fallback := re.fullmatch(r"<0x(\w\w)>", piece):
            return bytes.fromhex(fallback[1])
        alphabet = {character: byte for byte, character in bytes_to_unicode().items()}
        return bytes(alphabet[character] for character in takewhile(alphabet.__contains__, piece))

    def _prompt_in(
        self, joint: Tokenised, text: str, alone: Tokenised
    ) -> tuple[Tokenised, Merge | None]:
        """The prompt's tokens as they are before its answer.

        GPT-2 has one token for a blank line at the end of a text, but two where a word follows.
        """
        if _after(alone.tokens, joint.tokens):
            return alone, None
        if cut := joint.cut_at(len(text)):
            return cut, None
        [short] = self._tokenised(iter([text.rstrip(" ")]))
        return (short, "space") if _after(short.tokens, joint.tokens) else (alone, None)

    def _after_a_line_break(self, answer: str) -> Tokens:
        """No tokenizer adds a space of its own there."""
        return _after(self._ids("\n"), self._ids("\n" + answer))

    def _alone(self, answer: str) -> Tokens:
        if tokens := self._after_a_line_break(answer):
            return tokens
        hint = "end the prompt at a boundary between tokens"
        raise UserError(f"the answer {answer!r} has no tokens of its own after its prompt", hint)

    def _with_start(self, tokens: Tokens, wanted: bool | None) -> Tokens:
        bos = self._inner.bos_token_id
        starts = [start for start in (self._start, (bos,)) if start and start != (None,)]
        if wanted and not starts:
            raise UserError(
                f"`{self._source}` has no start token", "state `bos: false` on the model"
            )
        present = next((start for start in starts if tokens[: len(start)] == start), ())
        if wanted is None or wanted == bool(present):
            return tokens
        return starts[0] + tokens if wanted else tokens[len(present) :]

    def _ids(self, text: str) -> Tokens:
        return next(self._tokenised(iter([text]))).tokens

    def _tokenised(self, texts: Iterator[str]) -> Iterator[Tokenised]:
        options: dict[str, Any] = {"add_special_tokens": False, "return_offsets_mapping": True}
        while chunk := list(islice(texts, _AT_ONCE)):
            distinct = list(dict.fromkeys(chunk))  # each word of a sentence brings the sentence
            batch = self._inner(distinct, verbose=False, **options)
            tokenised = map(Tokenised, map(tuple, batch.input_ids), batch.offset_mapping)
            yield from map(dict(zip(distinct, tokenised, strict=True)).__getitem__, chunk)


@lru_cache(maxsize=4)
def tokenizer_for(checkpoint: Checkpoint) -> Tokenizer:
    return Tokenizer(checkpoint)


def _after(prefix: Tokens, tokens: Tokens) -> Tokens:
    return tokens[len(prefix) :] if tokens[: len(prefix)] == prefix else ()


def _members(answers: Sequence[str | Sequence[str]] | None, count: int) -> list[Sequence[str]]:
    return [[each] if isinstance(each, str) else each for each in answers or [()] * count]


def _filled(text: str, offsets: Offsets, field: int, filling: str) -> tuple[str, Offsets]:
    """With another text in one field."""
    start, end = offsets[field]
    gain = len(filling) - (end - start)
    later = [(a + gain, b + gain) for a, b in offsets[field + 1 :]]
    return text[:start] + filling + text[end:], [*offsets[:field], (start, end + gain), *later]

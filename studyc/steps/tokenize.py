"""Tokenises a task's prompts and answers for one model."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from studyc.errors import UserError
from studyc.models.checkpoints import Checkpoint
from studyc.models.queries import Query, Tokens
from studyc.models.tokens import Encoded, tokenizer_for
from studyc.steps.base import Artifact, Context, Row, Step, warning
from studyc.tasks.prompts import Prompts

_PARTS = ("prompt", "fields", "answer", "respelled")
_MERGES = {
    "space": (
        "the prompt's final space joins the answer's first token, and is read as part of it",
        "remove the space from the end of the prompt",
    ),
    "text": (
        "the prompt's end and the answer merge into one token, so they are tokenised apart",
        "end the prompt with something that stays a token of its own, such as a line break",
    ),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Tokenize(Step):
    kind = "tokenize"

    checkpoint: Checkpoint
    prompts: Prompts
    answers: tuple[str, ...] | None
    chat: bool
    bos: bool | None

    def compute(self, context: Context | None = None) -> Artifact:
        tokenizer, texts = tokenizer_for(self.checkpoint), self.prompts.texts
        examples = tokenizer.encode(
            texts, self.prompts.field_ends, self.answers, chat=self.chat, bos=self.bos
        )
        self._check_lengths(examples)
        arrays = {}
        for part in _PARTS:
            runs = [getattr(example, part) for example in examples]
            arrays[part] = np.fromiter(chain.from_iterable(runs), dtype=np.int32)
            arrays[f"{part}_ends"] = np.cumsum([0, *map(len, runs)])

        first = examples[0]
        pieces = tokenizer.pieces(first.prompt + first.answer)
        sample = {
            "prompt_tokens": pieces[: len(first.prompt)],
            "answer_tokens": pieces[len(first.prompt) :],
        }
        return Artifact(arrays, {"token_samples": [sample], "warnings": _merge_warnings(examples)})

    def examples(self, context: Context, grade: Step | None = None) -> list[Encoded]:
        """With `grade`, each answer is spelled as the model preferred."""
        arrays = context.read(self).arrays
        parts = []
        for part in _PARTS:
            flat, ends = arrays[part].tolist(), arrays[f"{part}_ends"].tolist()
            parts.append([tuple(flat[start:end]) for start, end in pairwise(ends)])
        examples = [Encoded(*example) for example in zip(*parts, strict=True)]
        for index in () if grade is None else context.read(grade).arrays["respelled"]:
            examples[index] = respelled(examples[index])
        return examples

    def _check_lengths(self, examples: list[Encoded]) -> None:
        lengths = [len(e.prompt) + max(len(e.answer), len(e.respelled)) for e in examples]
        if self.checkpoint.context is not None and max(lengths) > self.checkpoint.context:
            text = self.prompts.texts[int(np.argmax(lengths))]
            raise UserError(
                f"the example {text[:40]!r}… has {max(lengths):,} tokens, "
                f"but `{self.checkpoint.source}` reads {self.checkpoint.context:,}",
                "shorten it, or leave it out with `where`",
            )


@dataclass(frozen=True)
class Site:
    """Where activations are read and changed. With neither index, the prompt's last token."""

    field_index: int | None = None
    answer_index: int | None = None

    @classmethod
    def parse(cls, text: str, tokens: Tokenize) -> "Site":
        kind, _, name = text.partition(":")
        if kind == "field":
            return cls(field_index=list(tokens.prompts.field_ends).index(name))
        return cls(answer_index=int(name)) if kind == "answer" else cls()

    def answer_offset(self, example: Encoded) -> int | None:
        """The answer token that the site predicts (elsewhere the first); None if there is none."""
        index, length = self.answer_index, len(example.answer)
        if index is None:
            return 0
        return index % length if -length <= index < length else None

    def position(self, example: Encoded) -> int:
        if self.field_index is not None:
            return example.fields[self.field_index]
        return len(example.prompt) - 1 + (self.answer_offset(example) or 0)

    def prefix(self, example: Encoded) -> Tokens:
        """The tokens that the activation here depends on."""
        return (example.prompt + example.answer)[: self.position(example) + 1]

    def remaining(self, example: Encoded) -> Tokens:
        """The part of the answer that an edit here can still change."""
        return example.answer[self.answer_offset(example) :]

    def patched(self, recipient: Encoded, donor: Encoded, *, whole: bool) -> Query:
        """The recipient up to here, then what the donor's answer has from here on."""
        context = recipient.prompt + recipient.answer[: self.answer_offset(recipient)]
        return Query(context, self.remaining(donor), (self.position(recipient),), whole)


def respelled(example: Encoded) -> Encoded:
    return replace(example, answer=example.respelled, respelled=example.answer)


def query_for(example: Encoded, sites: list[Site], *, whole: bool) -> Query:
    positions = tuple(site.position(example) for site in sites)
    return Query(example.prompt, example.answer, positions, whole and bool(example.answer))


def _merge_warnings(examples: list[Encoded]) -> list[Row]:
    merges = Counter(example.merge for example in examples if example.merge)
    return [warning(f"in {n:,} examples {_MERGES[m][0]}", _MERGES[m][1]) for m, n in merges.items()]

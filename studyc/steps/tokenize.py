"""Tokenises a task's prompts and answers for one model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np

from studyc.core.steps import Artifact, Context, Row, Step, warning
from studyc.data.prompts import Answer, Prompts
from studyc.errors import UserError
from studyc.models.chat import Chat
from studyc.models.checkpoints import Checkpoint
from studyc.models.queries import Query, Tokens
from studyc.models.tokens import NO_TOKEN, Encoded, tokenizer_for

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


class Tokenize(Step):
    kind = "tokenize"

    checkpoint: Checkpoint
    prompts: Prompts
    answers: tuple[Answer, ...] | None
    exact: bool
    chat: Chat | None
    bos: bool | None

    def compute(self, context: Context | None = None) -> Artifact:
        tokenizer, texts = tokenizer_for(self.checkpoint), self.prompts.texts
        examples = tokenizer.encode(
            texts,
            self.prompts.field_ends,
            self.answers,
            exact=self.exact,
            chat=self.chat,
            bos=self.bos,
        )
        self._check_lengths(examples)
        runs = [run for e in examples for run in (e.prompt, e.fields, *e.candidates)]
        arrays = {
            "runs": np.fromiter(chain.from_iterable(runs), dtype=np.int32),
            "ends": np.cumsum([0, *map(len, runs)]),
            "n_others": np.array([len(example.others) for example in examples]),
        }

        first = examples[0]
        pieces = tokenizer.pieces(first.prompt + first.answer)
        sample = {
            "prompt_tokens": pieces[: len(first.prompt)],
            "answer_tokens": pieces[len(first.prompt) :],
        }
        warnings = [*_merge_warnings(examples), *_leak_warnings(texts, examples)]
        for name in tokenizer.unread_options(self.chat) if self.chat else ():
            message = f"the chat template does not read `{name}`"
            warnings.append(warning(message, "check `chat_options` against the model's page"))
        return Artifact(arrays, {"token_samples": [sample], "warnings": warnings})

    def examples(self, context: Context, grade: Step | None = None) -> list[Encoded]:
        """With `grade`, each has the one of its answers and spellings that the model began."""
        examples = examples_in(context.read(self))
        if grade is None:
            return examples
        return list(map(Encoded.answering, examples, context.read(grade).arrays["chosen"].tolist()))

    def _check_lengths(self, examples: list[Encoded]) -> None:
        lengths = [len(e.prompt) + max(map(len, e.candidates)) for e in examples]
        if self.checkpoint.context is not None and max(lengths) > self.checkpoint.context:
            text = self.prompts.texts[int(np.argmax(lengths))]
            raise UserError(
                f"the example {text[:40]!r}… has {max(lengths):,} tokens, "
                f"but `{self.checkpoint.source}` reads {self.checkpoint.context:,}",
                "shorten it, or leave it out with `where`",
            )


@dataclass(frozen=True)
class Position:
    """Where activations are read and changed. With neither index, the prompt's last token."""

    field_index: int | None = None
    answer_index: int | None = None

    @classmethod
    def parse(cls, text: str, tokens: Tokenize) -> "Position":
        kind, _, name = text.partition(":")
        if kind == "field":
            return cls(field_index=list(tokens.prompts.field_ends).index(name))
        return cls(answer_index=int(name)) if kind == "answer" else cls()

    def answer_offset(self, example: Encoded) -> int | None:
        """The answer token that is predicted here (elsewhere the first); None if there is none."""
        index, length = self.answer_index, len(example.answer)
        if index is None:
            return 0
        return index % length if -length <= index < length else None

    def exists_in(self, example: Encoded) -> bool:
        if self.field_index is not None:
            return example.fields[self.field_index] != NO_TOKEN
        return self.answer_offset(example) is not None

    def index_in(self, example: Encoded) -> int:
        if self.field_index is not None:
            return max(0, example.fields[self.field_index])
        return len(example.prompt) - 1 + (self.answer_offset(example) or 0)

    def prefix(self, example: Encoded) -> Tokens:
        """The tokens that the activation here depends on."""
        return (example.prompt + example.answer)[: self.index_in(example) + 1]

    def remaining(self, example: Encoded) -> Tokens:
        """The part of the answer that an edit here can still change."""
        return example.answer[self.answer_offset(example) :]

    def patched(self, recipient: Encoded, donor: Encoded, *, whole: bool) -> Query:
        """The recipient up to here, then what the donor's answer has from here on."""
        context = recipient.prompt + recipient.answer[: self.answer_offset(recipient)]
        return Query(context, self.remaining(donor), (self.index_in(recipient),), whole)


def examples_in(artifact: Artifact) -> list[Encoded]:
    flat, ends = artifact.arrays["runs"].tolist(), artifact.arrays["ends"].tolist()
    runs = (tuple(flat[start:end]) for start, end in pairwise(ends))
    return [
        Encoded(next(runs), next(runs), next(runs), next(runs), others=tuple(islice(runs, count)))
        for count in artifact.arrays["n_others"].tolist()
    ]


def query_for(example: Encoded, positions: list[Position], *, whole: bool) -> Query:
    indices = tuple(position.index_in(example) for position in positions)
    return Query(example.prompt, example.answer, indices, whole and bool(example.answer))


def _merge_warnings(examples: list[Encoded]) -> list[Row]:
    merges = Counter(example.merge for example in examples if example.merge)
    return [warning(f"in {n:,} examples {_MERGES[m][0]}", _MERGES[m][1]) for m, n in merges.items()]


def _leak_warnings(texts: Sequence[str], examples: list[Encoded]) -> Iterator[Row]:
    """Prompts that end in the same spaces and breaks should end in the same token."""
    last_tokens: dict[str, set[int]] = defaultdict(set)
    for text, example in zip(texts, examples, strict=True):
        if example.answer and (ending := text[len(text.rstrip()) :]) and example.merge != "space":
            last_tokens[text[-len(ending) - 1 :]].add(example.prompt[-1])
    if any(len(tokens) > 1 for tokens in last_tokens.values()):
        yield warning(
            "the prompt's last token depends on the answer, which a probe there can read from it",
            "end the prompt with a word or a sign, and not with spaces or line breaks",
        )

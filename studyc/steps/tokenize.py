"""Tokenises a task's prompts and answers for one model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice, pairwise, starmap

import numpy as np

from studyc.core.arrays import Ints
from studyc.core.steps import Artifact, Context, Reader, Row, Step, warning
from studyc.data.prompts import Answer, Prompts
from studyc.errors import UserError
from studyc.models.chat import Chat
from studyc.models.checkpoints import Checkpoint
from studyc.models.encoded import Encoded
from studyc.models.queries import Tokens
from studyc.models.tokens import tokenizer_for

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
    version = 2

    checkpoint: Checkpoint
    prompts: Prompts
    answers: tuple[Answer, ...] | None
    exact: bool
    chat: Chat | None
    bos: bool | None

    def compute(self, context: Context | None = None) -> Artifact:
        tokenizer, texts = tokenizer_for(self.checkpoint), self.prompts.texts
        fields = (each.tolist() for each in self.prompts.offsets)
        if self.checkpoint.is_encoder:
            examples = tokenizer.encode_masked(
                texts, fields, self.answers, mask=self.prompts.mask, bos=self.bos
            )
        else:
            examples = tokenizer.encode(
                texts, fields, self.answers, exact=self.exact, chat=self.chat, bos=self.bos
            )
        self._check_lengths(examples)

        first = examples[0]
        pieces = tokenizer.pieces(first.prompt + first.answer)
        sample = {
            "prompt_tokens": pieces[: len(first.prompt)],
            "answer_tokens": pieces[len(first.prompt) :],
        }
        warnings = [*_merge_warnings(examples), *_leak_warnings(texts, examples)]
        if long := sum(len(each.answer) > 1 and not each.is_causal for each in examples):
            message = f"{long:,} answers are several tokens, which one mask cannot hold"
            warnings.append(warning(f"{message}; those examples are left out"))
        for name in tokenizer.unread_options(self.chat) if self.chat else ():
            message = f"the chat template does not read `{name}`"
            warnings.append(warning(message, "check `chat_options` against the model's page"))
        return Artifact(_arrays_of(examples), {"token_samples": [sample], "warnings": warnings})

    def examples(self, context: Reader, grade: Step | None = None) -> list[Encoded]:
        """With `grade`, each has the one of its answers and spellings that the model began."""
        examples = examples_in(context.read(self))
        if grade is None:
            return examples
        return list(map(Encoded.answering, examples, context.read(grade).arrays["chosen"].tolist()))

    def _check_lengths(self, examples: list[Encoded]) -> None:
        lengths = [len(e.prompt) + e.is_causal * max(map(len, e.candidates)) for e in examples]
        if self.checkpoint.context is not None and max(lengths) > self.checkpoint.context:
            text = self.prompts.texts[int(np.argmax(lengths))]
            raise UserError(
                f"the example {text[:40]!r}… has {max(lengths):,} tokens, "
                f"but `{self.checkpoint.source}` reads {self.checkpoint.context:,}",
                "shorten it, or leave it out with `where`",
            )


def _arrays_of(examples: list[Encoded]) -> dict[str, Ints]:
    """Each distinct run of tokens is stored once."""
    numbers: dict[Tokens, int] = {}
    runs = (run for example in examples for run in (example.prompt, *example.candidates))
    run_of = np.fromiter((numbers.setdefault(run, len(numbers)) for run in runs), dtype=np.int64)
    ends = (x for e in examples for span in (e.text, *e.fields) for x in (span.start, span.stop))
    return {
        "tokens": np.fromiter(chain.from_iterable(numbers), dtype=np.int64),
        "ends": np.cumsum([0, *map(len, numbers)]),
        "run_of": run_of,
        "spans": np.fromiter(ends, dtype=np.int64).reshape(len(examples), -1),
        "n_others": np.array([len(example.others) for example in examples]),
        "masks": np.array([-1 if example.mask is None else example.mask for example in examples]),
        "is_causal": np.array([examples[0].is_causal]),
    }


def examples_in(artifact: Artifact) -> list[Encoded]:
    arrays = dict(artifact.arrays)
    flat, is_causal = arrays["tokens"].tolist(), bool(arrays["is_causal"][0])
    distinct = [tuple(flat[start:end]) for start, end in pairwise(arrays["ends"].tolist())]
    runs, span_of = map(distinct.__getitem__, arrays["run_of"].tolist()), cache(range)

    def example(ends: Ints, n_others: int, mask: int) -> Encoded:
        text, *fields = starmap(span_of, ends.reshape(-1, 2).tolist())
        prompt, answer, respelled, *others = islice(runs, 3 + n_others)
        at = None if mask < 0 else mask
        return Encoded(
            prompt, tuple(fields), text, answer, respelled, None, tuple(others), is_causal, at
        )

    return list(
        map(example, arrays["spans"], arrays["n_others"].tolist(), arrays["masks"].tolist())
    )


def _merge_warnings(examples: list[Encoded]) -> list[Row]:
    merges = Counter(example.merge for example in examples if example.merge)
    return [warning(f"in {n:,} examples {_MERGES[m][0]}", _MERGES[m][1]) for m, n in merges.items()]


def _leak_warnings(texts: Sequence[str], examples: list[Encoded]) -> Iterator[Row]:
    """Prompts that end in the same spaces and breaks should end in the same token."""
    last_tokens: dict[str, set[int]] = defaultdict(set)
    for text, example in zip(texts, examples, strict=True):
        if (
            example.is_causal
            and example.answer
            and (ending := text[len(text.rstrip()) :])
            and example.merge != "space"
        ):
            last_tokens[text[-len(ending) - 1 :]].add(example.prompt[-1])
    if any(len(tokens) > 1 for tokens in last_tokens.values()):
        yield warning(
            "the prompt's last token depends on the answer, which a probe there can read from it",
            "end the prompt with a word or a sign, and not with spaces or line breaks",
        )

"""Tokenises a task's prompts and answers for one model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, count, islice, pairwise, starmap
from typing import Literal

import numpy as np

from studyc.core.arrays import Ints, random_stream
from studyc.core.steps import Artifact, Context, Reader, Row, Step, warning
from studyc.core.work import DataSizes, Work
from studyc.data.prompts import Answer, Prompts, members_of
from studyc.errors import UserError, listing, suggest
from studyc.models.chat import Chat
from studyc.models.checkpoints import Checkpoint
from studyc.models.encoded import Encoded
from studyc.models.noise import with_noise
from studyc.models.queries import Scattered, Span, Tokens
from studyc.models.random_tokens import RandomTokenizer
from studyc.models.tokens import Tokenizer, tokenizer_for
from studyc.steps.positions import Position

_MANY_UNKNOWN = 0.05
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


@dataclass(frozen=True)
class Noise:
    """That of a counterfactual. Each example has a draw of its own."""

    size: float
    position: Position
    seed: int

    def added_to(self, example: Encoded, number: int) -> Encoded:
        is_everywhere = self.position == Position("all")
        span = example.text if is_everywhere else self.position.span_in(example)
        rng = random_stream(self.seed, "noised tokens", number)
        noised = tuple(with_noise(example.prompt[index], self.size, rng) for index in span)
        prompt = example.prompt[: span.start] + noised + example.prompt[span.start + len(span) :]
        return replace(example, prompt=prompt)


class Tokenize(Step):
    kind = "tokenize"
    version = 5

    checkpoint: Checkpoint
    prompts: Prompts
    answers: tuple[Answer, ...] | None
    exact: bool
    chat: Chat | None
    bos: bool | None
    foils: tuple[Answer, ...] | None = None
    too_long: Literal["error", "skip", "truncate"] = "error"
    noise: Noise | None = None
    random_tokens: tuple[int, int] | None = None
    """The length of each run, and the seed."""
    n_generated: int = 0
    """The tokens that must fit after each prompt."""
    rows: Sequence[int] = field(compare=False, default=())
    """In the source, for messages."""

    def compute(self, context: Context | None = None) -> Artifact:
        tokenizer = tokenizer_for(self.checkpoint)
        if self.random_tokens:
            tokenizer = RandomTokenizer(self.checkpoint, *self.random_tokens)
        texts = self.prompts.texts
        fields = (each.tolist() for each in self.prompts.offsets)
        # Foils are tokenised with the answers, so that both follow the same tokens of the prompt.
        answers = list(map(members_of, self.answers or ()))
        foils = map(members_of, self.foils or [()] * len(answers))
        members = [answer + other for answer, other in zip(answers, foils, strict=True)]
        is_classified = self.checkpoint.answers_with_labels and bool(members)
        if is_classified:
            examples = tokenizer.encode_masked(texts, fields, None, mask=None, bos=self.bos)
            examples = list(map(self._with_labels, examples, members))
        elif self.checkpoint.is_encoder:
            examples = tokenizer.encode_masked(
                texts, fields, members, mask=self.prompts.mask, exact=self.exact, bos=self.bos
            )
        else:
            examples = tokenizer.encode(
                texts,
                fields,
                members,
                exact=self.exact,
                chat=self.chat,
                bos=self.bos,
                turns=self.prompts.turns,
                parts=self.prompts.parts,
            )
        if self.foils or (self.answers and self.checkpoint.is_encoder):
            examples = list(map(_with_foils_apart, examples, map(len, answers)))
        excesses = np.array(list(map(self._excess, examples)))
        warnings = list(self._length_warnings(excesses))
        # One that is skipped is cut too, since a capture runs every example.
        for index in np.flatnonzero(excesses):
            examples[index] = self._cut(examples[index], int(excesses[index]))

        first = examples[0]
        pieces = tokenizer.pieces(first.prompt + first.answer)
        sample = {
            "prompt_tokens": pieces[: len(first.prompt)],
            "answer_tokens": [members[0][0]] if is_classified else pieces[len(first.prompt) :],
        }
        warnings += [*_merge_warnings(examples), *_leak_warnings(texts, examples)]
        warnings += _unknown_warnings(examples, tokenizer)
        if self.checkpoint.is_encoder and (long := sum(map(_exceeds_a_mask, examples))):
            message = (
                f"in {long:,} of the examples an answer is several tokens, too many for a mask"
            )
            warnings.append(warning(f"{message}; it is left out, as is an example with no other"))
        for name in tokenizer.unread_options(self.chat) if self.chat else ():
            message = f"the chat template does not read `{name}`"
            warnings.append(warning(message, "check `chat_options` against the model's page"))
        if self.noise is not None:
            examples = list(map(self.noise.added_to, examples, range(len(examples))))
        arrays = arrays_of(examples) | {"fits": excesses == 0}
        return Artifact(arrays, {"token_samples": [sample], "warnings": warnings})

    def work(self, sizes: DataSizes) -> Work:
        return Work(seconds=0.3 + 2e-4 * len(self.prompts.texts))

    def examples(self, context: Reader, grade: Step | None = None) -> list[Encoded]:
        """With `grade`, each has the one of its answers and spellings that the model began."""
        examples = examples_in(context.read(self))
        if grade is None:
            return examples
        return list(map(Encoded.answering, examples, context.read(grade).arrays["chosen"].tolist()))

    def _with_labels(self, example: Encoded, members: Sequence[str]) -> Encoded:
        """A classifier answers at its first token, and its labels stand in for a vocabulary."""
        labels = [label.casefold() for label in self.checkpoint.labels]
        for member in (member for member in members if member.casefold() not in labels):
            message = f"`{self.checkpoint.source}` has no label {member!r}"
            raise UserError(message, suggest(member, self.checkpoint.labels, "labels"))
        answer, respelled, *others = (
            way for m in members for way in ((labels.index(m.casefold()),), ())
        )
        return replace(example, answer=answer, respelled=respelled, others=tuple(others), mask=0)

    def _excess(self, example: Encoded) -> int:
        """The tokens by which it is longer than the model's context."""
        answer = example.is_causal * max(map(len, example.candidates + example.foils))
        length = len(example.prompt) + max(answer, self.n_generated)
        return max(0, length - (self.checkpoint.context or length))

    def _length_warnings(self, excesses: Ints) -> Iterator[Row]:
        if not len(long := np.flatnonzero(excesses)):
            return
        problem = (
            f"{len(long):,} of {len(excesses):,} examples have more than the "
            f"{self.checkpoint.context:,} tokens that `{self.checkpoint.source}` reads"
        )
        if self.too_long == "error":
            numbers = [
                str(1 + (self.rows[index] if self.rows else index)) for index in long.tolist()
            ]
            raise UserError(
                f"{problem}, by up to {excesses.max():,}: those of the rows {listing(numbers, 10)}",
                "set the task's `too_long` to `skip` or `truncate`",
            )
        yield warning(f"{problem}, and are {'left out' if self.too_long == 'skip' else 'cut'}")

    def _cut(self, example: Encoded, excess: int) -> Encoded:
        """The template stays whole. An answer follows from the field's end, so that stays too."""
        longest = max(example.template_fields or example.fields, key=len)
        if not isinstance(longest, range) and self.too_long == "truncate":
            raise UserError("a conversation of several turns cannot be cut", "use `too_long: skip`")
        span = (
            longest if self.too_long == "truncate" and isinstance(longest, range) else example.text
        )
        if len(span) <= excess:
            message = f"an example is {excess:,} tokens too long, and no field is that long"
            raise UserError(message, "leave it out with `where`")
        return example.shortened(
            span[:excess] if self.answers or self.n_generated else span[-excess:]
        )


def _with_foils_apart(example: Encoded, n_answers: int) -> Encoded:
    """An encoder's answers of one token come first."""
    pairs = list(zip(example.candidates[::2], example.candidates[1::2], strict=True))
    answers = sorted(pairs[:n_answers], key=lambda pair: not example.is_causal and len(pair[0]) > 1)
    answer, respelled, *others = chain.from_iterable(answers)
    foils = tuple(chain.from_iterable(pairs[n_answers:]))
    return replace(example, answer=answer, respelled=respelled, others=tuple(others), foils=foils)


def _exceeds_a_mask(example: Encoded) -> bool:
    return any(len(tokens) > 1 for tokens in example.candidates + example.foils)


def arrays_of(examples: list[Encoded]) -> dict[str, Ints]:
    """Each distinct run of tokens is stored once."""
    numbers: dict[Tokens, int] = {}
    runs = (
        run for example in examples for run in (example.prompt, *example.candidates, *example.foils)
    )
    run_of = np.fromiter((numbers.setdefault(run, len(numbers)) for run in runs), dtype=np.int64)
    ends = (x for e in examples for span in (e.text, *e.fields) for x in (span.start, span.stop))
    scattered = (
        (index, number, place)
        for index, example in enumerate(examples if examples[0].n_parts else ())
        for number, span in enumerate(example.fields)
        for place in (span if isinstance(span, Scattered) else ())
    )
    return {
        "tokens": np.fromiter(chain.from_iterable(numbers), dtype=np.int64),
        "ends": np.cumsum([0, *map(len, numbers)]),
        "run_of": run_of,
        "spans": np.fromiter(ends, dtype=np.int64).reshape(len(examples), -1),
        "counts": np.array([(len(example.others), len(example.foils)) for example in examples]),
        "masks": np.array([-1 if example.mask is None else example.mask for example in examples]),
        "is_causal": np.array([examples[0].is_causal]),
        "n_parts": np.array([examples[0].n_parts]),
        "scattered": np.array(list(scattered), dtype=np.int64).reshape(-1, 3),
    }


def examples_in(artifact: Artifact) -> list[Encoded]:
    arrays = dict(artifact.arrays)
    flat = arrays["tokens"].tolist()
    is_causal = bool(arrays["is_causal"][0])
    distinct = [tuple(flat[start:end]) for start, end in pairwise(arrays["ends"].tolist())]
    runs = map(distinct.__getitem__, arrays["run_of"].tolist())
    span_of = cache(range)
    n_parts = int(arrays["n_parts"][0])
    scattered: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, number, place in arrays["scattered"].tolist():
        scattered[index][number].append(place)

    def example(index: int, ends: Ints, counts: Ints, mask: int) -> Encoded:
        text, *spans = starmap(span_of, ends.reshape(-1, 2).tolist())
        fields: list[Span] = [*spans]
        for number, places in scattered.get(index, {}).items():
            fields[number] = Scattered(tuple(places))
        prompt, answer, respelled = islice(runs, 3)
        others, foils = (tuple(islice(runs, n)) for n in counts.tolist())
        at = None if mask < 0 else mask
        return Encoded(
            prompt,
            tuple(fields),
            text,
            answer,
            respelled,
            None,
            others,
            is_causal,
            at,
            foils,
            n_parts,
        )

    return list(map(example, count(), arrays["spans"], arrays["counts"], arrays["masks"].tolist()))


def _unknown_warnings(examples: list[Encoded], tokenizer: Tokenizer) -> Iterator[Row]:
    texts = [example.prompt[example.text.start : example.text.stop] for example in examples]
    share = tokenizer.count_unknown(tuple(chain.from_iterable(texts))) / sum(map(len, texts))
    if share > _MANY_UNKNOWN:
        yield warning(
            f"{share:.0%} of the prompts' tokens are the unknown token, which hides their text",
            "check that the tokenizer is the model's own, and knows this language",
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

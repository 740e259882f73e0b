"""One pass over a task's examples grades the answers and captures every layer asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from studyc.core.sites import Site
from studyc.core.steps import Artifact, Batch, Context, Cost, ModelStep, Row, Step, vanished
from studyc.core.work import DataSizes, Work
from studyc.models.encoded import Encoded
from studyc.models.queries import Tokens
from studyc.models.tokens import tokenizer_for
from studyc.steps.number_ends import NumberEnds
from studyc.steps.positions import Position, query_for
from studyc.steps.respelling import likelier_spellings
from studyc.steps.tokenize import Tokenize

if TYPE_CHECKING:
    from studyc.models.language_model import Captured

_PAGE_BYTES = 64_000_000


class Activations(Step):
    """Its artifact has `activations`, with a row for each example."""

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(disk=4 * examples * width, is_paged=True)


class Forward(ModelStep):
    """Capture is unfiltered, so that a new concept or a stricter `keep` never repeats it."""

    version = 3

    tokens: Tokenize
    whole: bool

    @property
    def batch(self) -> Batch:
        return Batch("capture", tuple(self.tokens.about.items()))

    def work(self, sizes: DataSizes) -> Work:
        answers = np.mean([len(each.answer) + self.whole for each in sizes.sample(self.tokens)])
        blocks = sizes.n_tokens(self.tokens) * sizes.n_layers
        return Work(
            shared=Work(blocks, answers * sizes.examples, seconds=0.5 + 2e-4 * sizes.examples)
        )

    @classmethod
    def run(cls, steps: Sequence["Forward"], context: Context) -> Iterator[tuple[Step, Artifact]]:
        run = _Run(steps, context)
        run.over(range(len(run.examples)), steps, share=len(steps))
        run.follow_spelling()
        for step in steps:
            yield step, run.activations(step) if isinstance(step, Capture) else run.grades()


class Grade(Forward):
    kind = "grade"


class Capture(Forward, Activations):
    kind = "capture"

    position: Position
    site: Site

    def work(self, sizes: DataSizes) -> Work:
        blocks = sizes.n_tokens(self.tokens) * max(1, self.site.layer + 1)
        stored = 2e-8 * sizes.examples * sizes.width
        return Work(seconds=stored, shared=Work(blocks, seconds=0.5 + 1e-4 * sizes.examples))

    def cost(self, examples: int, width: int) -> Cost:
        is_half = self.weights.dtype != "float32" and self.position.kind not in ("mean", "pooled")
        size = examples * width
        return Cost(disk=(2 if is_half else 4) * size, memory={"layer": 8 * size}, is_paged=True)


def _own(example: Encoded, predicted: Tokens) -> Tokens:
    """After its first wrong token, the model was fed the right one: the rest is not its text."""
    pairs = enumerate(zip(predicted, example.answer, strict=False))
    return predicted[: next((i + 1 for i, (got, due) in pairs if got != due), len(predicted))]


class _Run:
    """Results are saved in pages as they come, so memory holds one layer and a killed run goes on.

    The first round runs every example. Each later one runs those in which the model began another
    of the correct answers, or another spelling. The last runs the others that it would respell.
    """

    def __init__(self, steps: Sequence[Forward], context: Context) -> None:
        self.step = steps[0]
        self.context = context
        self.graded = [
            step for step in steps if not isinstance(step, Capture) or step.position.is_in_answer
        ]
        self.tokenizer = tokenizer_for(self.step.weights.checkpoint)
        self.examples = self.step.tokens.examples(context)
        self.predicted: list[Tokens] = [()] * len(self.examples)
        self.candidates = [example.candidates for example in self.examples]
        self.tried = [[0] for _ in self.examples]
        """The candidates that each example was run with, one in each of its rounds."""
        self.ends = NumberEnds(self.step.weights, context, self._usual_punctuation())
        self.paths: set[str] = set()
        self.round = 0

    def over(self, indices: Sequence[int], steps: Sequence[Forward], share: float) -> None:
        captures = [step for step in steps if isinstance(step, Capture)]
        positions = list(dict.fromkeys(step.position for step in captures))
        sites = sorted({step.site for step in captures})
        queries = [query_for(self.examples[i], positions, whole=self.step.whole) for i in indices]
        queries = list(map(self.ends.extended, queries))
        everywhere = set.intersection(*map(self._saved, steps))
        done = {place for place, index in enumerate(indices) if index in everywhere}
        self.context.advance(share * len(done) / len(indices))

        model = self.context.model(self.step.weights)
        held = list["Captured"]()
        for batch in model.capture(queries, sites, score=bool(self.graded), done=done):
            held.append(batch)
            size = len(held) * sum(rows.nbytes for rows in batch.activations.values())
            if size > _PAGE_BYTES or self.context.should_save():
                self._save(held, indices, steps, positions)
            self.context.advance(share * len(batch.members) / len(indices))
        self._save(held, indices, steps, positions)

        for page in self._pages(steps[0]):
            self.paths.add(page.row("page")["path"])
        if self.graded:
            pages = self._pages(self.graded[0])
            predicted = {
                row["index"]: row["tokens"] for p in pages for row in p.tables["predicted"]
            }
            if len(predicted) < len(indices):
                raise vanished("a part of the capture")
            for index, tokens in predicted.items():
                self.predicted[index] = tuple(tokens)

    def follow_spelling(self) -> None:
        pending: Sequence[int] = range(len(self.examples) if self.graded else 0)
        while begun := {i: number for i in pending if (number := self._begun(i)) is not None}:
            self._run_again(begun)
            pending = list(begun)
        doubtful = (
            list(filter(self._may_be_respelled, range(len(self.examples)))) if self.graded else []
        )
        examples = [self.examples[index] for index in doubtful]
        spellings = likelier_spellings(examples, self.step.weights, self.context)
        if respelled := list(compress(doubtful, spellings)):
            self._run_again(dict.fromkeys(respelled, 1))

    def _run_again(self, candidates: dict[int, int]) -> None:
        for index, number in candidates.items():
            self.tried[index].append(number)
            answer = self.candidates[index][number]
            self.examples[index] = replace(self.examples[index], answer=answer)
        self.round += 1
        self.over(list(candidates), self.graded, share=0)

    def _may_be_respelled(self, index: int) -> bool:
        """With a foil, or if the model began a wrong answer with the other spelling's spacing."""
        example = self.examples[index]
        begun = self.predicted[index][:1]
        if example.foils:
            return True
        if not example.respelled or self.tried[index] != [0] or begun == example.answer[:1]:
            return False
        written, respelled = (
            self.tokenizer.text_after(example.prompt[-1:], tokens)[:1].isspace()
            for tokens in (begun, example.respelled)
        )
        return written == respelled

    def activations(self, step: Capture) -> Artifact:
        # The round from which each row is due. A page that is lost must not pass for zeros.
        due = np.array([len(tried) - 1 for tried in self.tried]) * (step in self.graded)
        rows = None
        filled = np.zeros(len(due), dtype=bool)
        for page in self.context.saved(step):
            members, saved = page.arrays["members"], page.arrays["activations"]
            rows = np.empty((len(due), saved.shape[1]), saved.dtype) if rows is None else rows
            wanted = due[members] == page.row("page")["round"]
            rows[members[wanted]], filled[members[wanted]] = saved[wanted], True
        if rows is None or not filled.all():
            raise vanished("a part of the capture")
        return Artifact({"activations": rows}, self._passes())

    def grades(self) -> Artifact:
        checkpoint = self.step.weights.checkpoint

        def grade(example: Encoded, predicted: Tokens) -> Row:
            if checkpoint.answers_with_labels:
                text = checkpoint.labels[predicted[0]]
            else:
                text = self.tokenizer.text_after(example.prompt[-1:], _own(example, predicted))
            return {"correct": self._is_correct(example, predicted), "predicted": text}

        rows = list(map(grade, self.examples, self.predicted))
        return Artifact(
            {"chosen": np.array([tried[-1] for tried in self.tried])},
            {"_grades": rows} | self._passes(),
        )

    def _usual_punctuation(self) -> int | None:
        """A run that goes on keeps the one that it began with, and so its batches."""
        if not (self.graded and self.step.whole):
            return None
        pages = (page for step in self.graded for page in self.context.saved(step))
        if (page := next(pages, None)) is not None:
            return page.row("page").get("punctuation")
        return NumberEnds(self.step.weights, self.context).usual_punctuation(self.examples)

    def _is_correct(self, example: Encoded, predicted: Tokens) -> bool:
        query = query_for(example, [], whole=self.step.whole)
        return query.targets == example.answer and self.tokenizer.is_correct(query, predicted)

    def _begun(self, index: int) -> int | None:
        """Of a wrong example, an untried candidate that agrees with what the model generated."""
        example = self.examples[index]
        predicted = self.predicted[index]
        if example.foils:  # it is judged by likelihood, and not by what it writes
            return None
        generated = _own(example, predicted)
        tried = [self.candidates[index][n] for n in self.tried[index]]
        for number, tokens in enumerate(self.candidates[index]):
            if not example.is_causal and len(tokens) > 1:
                continue
            if (
                tokens
                and tokens[: len(generated)] == generated[: len(tokens)]
                and tokens not in tried
            ):
                return None if self._is_correct(example, predicted) else number
        return None

    def _passes(self) -> dict[str, list[Row]]:
        return {
            "passes": [{"path": " and ".join(sorted(self.paths)), "device": self.context.device}]
        }

    def _pages(self, step: Forward) -> list[Artifact]:
        return [p for p in self.context.saved(step) if p.row("page").get("round") == self.round]

    def _saved(self, step: Forward) -> set[int]:
        return {index for page in self._pages(step) for index in page.arrays["members"].tolist()}

    def _save(
        self,
        held: list["Captured"],
        indices: Sequence[int],
        steps: Sequence[Forward],
        positions: list[Position],
    ) -> None:
        members = [indices[member] for batch in held for member in batch.members]
        predicted = [tokens for batch in held for tokens in batch.predicted]
        if predicted:
            asked = [query_for(self.examples[i], [], whole=self.step.whole) for i in members]
            predicted = self.ends.settled(asked, predicted)

        def page(step: Forward) -> Artifact:
            arrays = {"members": np.array(members)}
            about = {
                "round": self.round,
                "path": held[0].path,
                "punctuation": self.ends.punctuation,
            }
            tables: dict[str, list[Row]] = {"page": [about]}
            if isinstance(step, Capture):
                parts = [
                    batch.activations[step.site][:, positions.index(step.position)]
                    for batch in held
                ]
                arrays["activations"] = np.concatenate(parts)
            if step in self.graded:
                pairs = zip(members, predicted, strict=True)
                tables["predicted"] = [{"index": i, "tokens": tokens} for i, tokens in pairs]
            return Artifact(arrays, tables)

        if held:
            name = f"{self.round}_{members[0]}_{len(members)}"
            self.context.save(name, ((step, page(step)) for step in steps))
        held.clear()

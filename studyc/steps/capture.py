"""One pass over a task's examples grades the answers and captures every layer asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.models.queries import Tokens
from studyc.models.tokens import Encoded, tokenizer_for
from studyc.steps.base import Artifact, Batch, Context, ModelStep, Step
from studyc.steps.tokenize import Site, Tokenize, query_for, respelled


@dataclass(frozen=True, eq=False, kw_only=True)
class Forward(ModelStep):
    """Capture is unfiltered, so that a new concept or a stricter `keep` never repeats it."""

    tokens: Tokenize
    whole: bool

    @property
    def batch(self) -> Batch:
        return Batch("capture", tuple(self.tokens.about.items()))

    @classmethod
    def run(cls, steps: Sequence["Forward"], context: Context) -> Iterator[tuple[Step, Artifact]]:
        with TemporaryFile(dir=context.scratch) as file:
            run = _Run(steps, context, file)
            run.over(range(len(run.examples)), run.captures, share=len(steps))
            run.follow_spelling()
            for step in steps:
                yield step, run.activations(step) if isinstance(step, Capture) else run.grades()


@dataclass(frozen=True, eq=False, kw_only=True)
class Grade(Forward):
    kind = "grade"


@dataclass(frozen=True, eq=False, kw_only=True)
class Capture(Forward):
    kind = "capture"

    site: Site
    layer: int


class _Run:
    """Activations go to a scratch file as they come, so memory holds one layer at most."""

    def __init__(self, steps: Sequence[Forward], context: Context, file: BufferedRandom) -> None:
        self.step, self.context, self.file = steps[0], context, file
        self.captures = [step for step in steps if isinstance(step, Capture)]
        self.in_answer = [step for step in self.captures if step.site.answer_index is not None]
        self.scoring = len(self.captures) < len(steps) or bool(self.in_answer)
        self.examples = self.step.tokens.examples(context)
        self.predicted: list[Tokens] = [()] * len(self.examples)
        self.respelled: list[int] = []
        self.paths: set[str] = set()
        self.row_bytes = 0

    def over(self, indices: Sequence[int], captures: list[Capture], share: float) -> None:
        sites = list(dict.fromkeys(step.site for step in captures))
        layers = sorted({step.layer for step in captures})
        queries = [query_for(self.examples[i], sites, whole=self.step.whole) for i in indices]
        model = self.context.model(self.step.weights)
        for batch in model.capture(queries, layers, score=self.scoring):
            members = [indices[member] for member in batch.members]
            for step in captures:
                self._write(step, members, batch.activations[step.layer][:, sites.index(step.site)])
            for index, score in zip(members, batch.scores, strict=self.scoring):
                self.predicted[index] = score.predicted
            self.paths.add(batch.path)
            self.context.advance(share * len(members) / len(indices))

    def follow_spelling(self) -> None:
        """Runs again the examples whose answer the model began with the other leading space."""
        self.respelled = [
            index
            for index, example in enumerate(self.examples)
            if example.respelled and example.respelled[:1] == self.predicted[index][:1]
        ]
        for index in self.respelled:
            self.examples[index] = respelled(self.examples[index])
        if self.respelled:
            self.over(self.respelled, self.in_answer, share=0)

    def activations(self, step: Capture) -> Artifact:
        rows = np.empty((len(self.examples), self.row_bytes // 4), dtype=np.float32)
        self.file.seek(self._offset(step, 0))
        self.file.readinto(rows.data)
        return Artifact({"activations": rows}, self._passes())

    def grades(self) -> Artifact:
        tokenizer = tokenizer_for(self.step.weights.checkpoint)

        def grade(example: Encoded, predicted: Tokens) -> dict[str, Any]:
            query = query_for(example, [], whole=self.step.whole)
            # After its first wrong token, the model was fed the right one: that is not its text.
            pairs = enumerate(zip(predicted, example.answer, strict=False))
            own = next((i + 1 for i, (got, due) in pairs if got != due), len(predicted))
            last = example.prompt[-1:]
            text = tokenizer.decode(last + predicted[:own])[len(tokenizer.decode(last)) :]
            return {"correct": tokenizer.is_correct(query, predicted), "predicted": text}

        rows = list(map(grade, self.examples, self.predicted))
        return Artifact(
            {"respelled": np.array(self.respelled, dtype=np.int64)},
            {"_grades": rows} | self._passes(),
        )

    def _passes(self) -> dict[str, list[dict[str, Any]]]:
        return {
            "passes": [{"path": " and ".join(sorted(self.paths)), "device": self.context.device}]
        }

    def _write(self, step: Capture, members: list[int], rows: NDArray[np.float32]) -> None:
        self.row_bytes = rows[0].nbytes
        for index, row in zip(members, rows, strict=True):
            self.file.seek(self._offset(step, index))
            self.file.write(row.tobytes())

    def _offset(self, step: Capture, index: int) -> int:
        return (self.captures.index(step) * len(self.examples) + index) * self.row_bytes

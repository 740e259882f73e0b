"""Grades a task that has a foil: an example is correct when its answer is the likelier."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from studyc.core.arrays import Floats
from studyc.core.journal import Journal
from studyc.core.steps import Artifact, Batch, Context, Step
from studyc.models.encoded import Encoded
from studyc.steps.capture import Grade

_EXAMPLES_AT_ONCE = 1024


class Contrast(Grade):
    kind = "contrast"

    @property
    def batch(self) -> Batch:
        return Batch(self.kind, tuple(self.tokens.about.items()))

    @classmethod
    def run(cls, steps: Sequence[Any], context: Context) -> Iterator[tuple[Step, Artifact]]:
        return ((step, step.compute(context)) for step in steps)

    def compute(self, context: Context) -> Artifact:
        examples, journal = self.tokens.examples(context), Journal(self, context)
        usable = [i for i, each in enumerate(examples) if each.is_causal or each.has_single_tokens]
        margins: list[float | None] = [None] * len(examples)
        for start in range(0, len(usable), _EXAMPLES_AT_ONCE):
            some = usable[start : start + _EXAMPLES_AT_ONCE]
            compute = partial(self._margins, [examples[index] for index in some], context)
            for index, margin in zip(some, journal.recall(str(start), compute), strict=True):
                margins[index] = margin
            context.advance(len(some) / len(usable))
        rows = [{"correct": (each or 0) > 0, "logit_difference": each} for each in margins]
        return Artifact({"chosen": np.zeros(len(examples), dtype=np.int64)}, {"_grades": rows})

    def _margins(self, examples: list[Encoded], context: Context) -> Floats:
        from studyc.models.measures import Questions
        from studyc.models.sweeps import observe

        questions = Questions(examples, [each.choices() for each in examples], ["logit_difference"])
        columns = observe(context.model(self.weights), questions).columns
        return questions.measure(columns.double())[:, 0].numpy()

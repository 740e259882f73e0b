"""The unembedding of each example's answer token, which the `answer` setting removes."""

from functools import cache
from itertools import dropwhile, takewhile

import numpy as np

from studyc.core.steps import Artifact, Context, ModelStep
from studyc.models.tokens import tokenizer_for
from studyc.steps.capture import Grade
from studyc.steps.positions import Position
from studyc.steps.tokenize import Tokenize


class Unembedding(ModelStep):
    kind = "unembedding"

    tokens: Tokenize
    grade: Grade
    position: Position

    def compute(self, context: Context) -> Artifact:
        examples = self.tokens.examples(context, self.grade)
        decode = cache(tokenizer_for(self.weights.checkpoint).decode)
        answers = [
            tuple(dropwhile(lambda token: not decode((token,)).strip(), rest[:-1])) + rest[-1:]
            for rest in map(self.position.remaining, examples)
        ]
        # What every answer begins with tells none from another, so its removal would show nothing.
        distinct = set(answers)
        shared = len(list(takewhile(lambda at: len(set(at)) == 1, zip(*distinct, strict=False))))
        shared *= len(distinct) > 1
        predicted = [answer[min(shared, len(answer) - 1)] for answer in answers]
        tokens, index = np.unique(predicted, return_inverse=True)
        vectors = context.model(self.weights).unembedding(tokens.tolist())
        return Artifact({"vectors": vectors, "index": index})

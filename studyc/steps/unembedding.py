"""The unembedding of each example's answer token, which the `answer` setting removes."""

from dataclasses import dataclass

import numpy as np

from studyc.steps.base import Artifact, Context, ModelStep
from studyc.steps.capture import Grade
from studyc.steps.tokenize import Site, Tokenize


@dataclass(frozen=True, eq=False, kw_only=True)
class Unembedding(ModelStep):
    kind = "unembedding"

    tokens: Tokenize
    grade: Grade
    site: Site

    def compute(self, context: Context) -> Artifact:
        examples = self.tokens.examples(context, self.grade)
        predicted = [example.answer[self.site.answer_offset(example) or 0] for example in examples]
        tokens, index = np.unique(predicted, return_inverse=True)
        vectors = context.model(self.weights).unembedding(tokens.tolist())
        return Artifact({"vectors": vectors, "index": index})

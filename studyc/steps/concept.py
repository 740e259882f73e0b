"""Stores a concept's values, so that cells are keyed by them and not by their definition."""

from dataclasses import dataclass

import numpy as np

from studyc.steps.base import Artifact, Context, Step
from studyc.tasks.concepts import EMPTY, Coding


@dataclass(frozen=True, eq=False, kw_only=True)
class Concept(Step):
    kind = "concept"

    coding: Coding

    def compute(self, context: Context) -> Artifact:
        codes, labels, positions = self.coding.codes, self.coding.labels, self.coding.positions
        counts = np.bincount(codes[codes != EMPTY], minlength=len(labels))
        rows = [
            {
                "value": label,
                "position": None if positions is None else positions[index],
                "n_examples": counts[index],
            }
            for index, label in enumerate(labels)
        ]
        return Artifact({"codes": codes}, {"concept_values": rows})

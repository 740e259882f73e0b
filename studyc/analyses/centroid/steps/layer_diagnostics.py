"""The diagnostics of a whole layer."""

from dataclasses import asdict
from itertools import combinations

import numpy as np

from studyc.core.arrays import LEFT_OUT
from studyc.core.steps import Artifact, Context, Step
from studyc.steps.views import View

from ..methods.diagnostics.superposition import SuperpositionRule, overlaps
from .decodability import Decodability


class Superposition(Step):
    kind = "superposition"

    probes: dict[str, Decodability]
    rule: SuperpositionRule
    seed: int

    def compute(self, context: Context) -> Artifact:
        probes = {name: context.read(step) for name, step in self.probes.items()}
        bases = {name: p.arrays["basis"] for name, p in probes.items() if p.reason is None}
        found = overlaps(list(bases.values()), self.rule, seed=self.seed)
        rows = [
            {"concept": first, "other_concept": second, **asdict(overlap)}
            for (first, second), overlap in zip(combinations(bases, 2), found, strict=True)
        ]
        return Artifact(tables={"superposition": rows})


class Norms(Step):
    kind = "norms"

    view: View

    def compute(self, context: Context) -> Artifact:
        raw = context.read(self.view.activations).arrays["activations"]
        norms = np.sqrt(np.einsum("nd,nd->n", raw, raw, dtype=float))
        kept = norms[self.view.row_of(context) != LEFT_OUT]
        rows = [{"mean_norm": kept.mean(), "sd_norm": kept.std()}] if len(kept) else []
        return Artifact(tables={"norms": rows})

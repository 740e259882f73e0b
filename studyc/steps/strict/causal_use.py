"""The strict causal use of a decodable cell: an ablation beside shifts of the same length."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from studyc.methods.arrays import Floats, Ints, draws
from studyc.methods.causal import random_subspace
from studyc.methods.strict.causal import StrictCausalRule, matched_coordinates, measure_harm
from studyc.models.queries import Edit
from studyc.models.tokens import Encoded
from studyc.steps.base import Artifact, Context, Step
from studyc.steps.causal_use import CellIntervention


@dataclass(frozen=True, eq=False, kw_only=True)
class StrictCausalUse(CellIntervention):
    kind = "strict_causal_use"

    rule: StrictCausalRule

    def applies(self, context: Context) -> bool:
        return context.read(self.probe).reason is None

    @classmethod
    def run_concept(
        cls, steps: Sequence[Self], examples: list[Encoded], context: Context
    ) -> Iterator[tuple[Step, Artifact]]:
        first = steps[0]
        chosen = first.ablated(context, first.rule.ablation_examples)
        outcome = context.model(first.weights).intervene(
            first.queries([examples[index] for index in chosen]),
            [edit for step in steps for edit in step._edits(context, chosen)],
            lambda share: context.advance(share * len(steps)),
            normalised=True,
        )
        logs = np.array([[s.logit for s in each] for each in (outcome.baseline, *outcome.edited)])
        for step, changes in zip(steps, np.split(logs[1:] - logs[0], len(steps)), strict=True):
            harm = measure_harm(changes[0], changes[1:], step.rule, draws(step.seed, "harm"))
            name, basis = step._basis(context)
            row = {"basis": name, "rank": basis.shape[1], "n_examples": len(chosen)}
            row |= asdict(harm) | {"path": outcome.path}
            yield step, Artifact(tables={"strict_effects": [row]})

    def _basis(self, context: Context) -> tuple[str, Floats]:
        manifold = self.manifold(context)
        probe = context.read(self.probe).arrays["basis"]
        return ("probe", probe) if manifold is None else ("manifold", manifold)

    def _edits(self, context: Context, chosen: Ints) -> Iterator[Edit]:
        """The ablation, then its controls."""
        basis, x, mean = self._basis(context)[1], self.raw(context, chosen), self.mean(context)
        rng = draws(self.seed, "matched controls", *self.identity(context))
        controls = [random_subspace(basis, rng) for _ in range(self.rule.random_controls)]
        for subspace in (basis, *controls):
            coordinates = matched_coordinates(x, mean, basis, subspace)
            yield Edit(self.layer, subspace.astype(np.float32), coordinates.astype(np.float32))

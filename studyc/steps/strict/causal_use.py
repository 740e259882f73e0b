"""The strict causal use of a strictly decodable cell: an ablation beside dealings by lot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Self

import numpy as np

from studyc.methods.arrays import Floats, Ints, draws, span
from studyc.methods.cells import Cell
from studyc.methods.strict import causal
from studyc.methods.strict.ownership import Design
from studyc.models.queries import Edit
from studyc.models.tokens import Encoded
from studyc.steps.base import Artifact, Context, ModelStep, Step
from studyc.steps.capture import Grade
from studyc.steps.concept import Concept
from studyc.steps.strict.data import StrictData
from studyc.steps.strict.decodability import StrictDecodability
from studyc.steps.strict.ownership import design_of
from studyc.steps.tokenize import Site, Tokenize, query_for


@dataclass(frozen=True, eq=False, kw_only=True)
class StrictCausalUse(ModelStep):
    kind = "strict_causal_use"
    batched_over = ("layer", "setting", "concept")

    tokens: Tokenize
    grade: Grade
    whole: bool
    site: Site
    layer: int
    data: StrictData
    """Of the raw activations, which are what the model reads under any setting."""
    decodability: StrictDecodability
    related: tuple[Concept, ...]
    rule: causal.StrictCausalRule
    seed: int

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        alike: dict[tuple[int, Step], list[Self]] = defaultdict(list)
        for step in sorted(steps, key=lambda step: step.layer):
            if context.read(step.decodability).reason is None:
                alike[step.layer, step.data.concept].append(step)
            else:
                yield step, Artifact()
        examples = steps[0].tokens.examples(context, steps[0].grade) if alike else []
        for settings in alike.values():
            artifact = settings[0]._test(examples, context)
            yield from ((step, artifact) for step in settings)

    def _test(self, examples: list[Encoded], context: Context) -> Artifact:
        cell = self.data.cell_data.form(context)
        if isinstance(design := design_of(self.data, self.related, cell, context), str):
            return Artifact(reason=f"nothing of its own can be ablated, since {design}")
        chosen = draws(self.seed, "ablation").permutation(cell.examples)
        chosen = chosen[: self.rule.ablation_examples]
        queries = [query_for(examples[i], [self.site], whole=self.whole) for i in chosen]
        units, edits = self._edits(cell, design, chosen, context)

        changes, due = np.empty((0, len(chosen))), 1 + causal.first_controls(self.rule)
        while due:
            model, some = context.model(self.weights), list(islice(edits, due))
            outcome = model.intervene(queries, some, normalised=True)
            before, *after = (
                [s.logit for s in each] for each in (outcome.baseline, *outcome.edited)
            )
            changes = np.vstack([changes, np.subtract(after, before)])
            due = causal.controls_due(changes, self.rule)
            context.advance(0)  # which is when a worker hears that its run is gone
        harm = causal.measure_harm(changes, units, self.rule, draws(self.seed, "harm"))
        row = {"basis": "unique" if self.related else "centroids", "rank": design.unique.shape[1]}
        row |= {"n_examples": len(chosen), "path": outcome.path}
        return Artifact(tables={"strict_effects": [row | asdict(harm)]})

    def _edits(
        self, cell: Cell, design: Design, chosen: Ints, context: Context
    ) -> tuple[Ints, Iterator[Edit]]:
        """The examples' units, and the ablation followed by any number of controls."""
        seen = self.data.observe(cell, context)
        rows = np.searchsorted(cell.rows, self.data.view.row_of(context)[chosen])
        x = context.read(self.data.view.activations).arrays["activations"][chosen]

        def edit(shift: Floats) -> Edit:
            basis = span(shift.T, 1e-7)
            return Edit(self.layer, basis.astype("f"), ((x + shift) @ basis).astype("f"))

        rng = draws(self.seed, "dealings")
        return seen.units[rows], map(edit, causal.shifts(seen, design, rows, rng))

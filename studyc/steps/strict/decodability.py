"""The strict decodability of a cell."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from studyc.methods.arrays import draws
from studyc.methods.strict.decodability import (
    StrictDecodabilityRule,
    measure_likeness,
    why_undecidable,
)
from studyc.methods.strict.units import quieting
from studyc.steps.base import Artifact, Context, Step
from studyc.steps.strict.data import StrictData


@dataclass(frozen=True, eq=False, kw_only=True)
class StrictDecodability(Step):
    """Its reason is None only if the cell is decodable."""

    kind = "strict_decodability"

    data: StrictData
    rule: StrictDecodabilityRule
    seed: int

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        scales = None
        for step in steps:
            cell = step.data.cell_data.form(context)
            if reason := step.data.why_empty(cell, context):
                yield step, Artifact(reason=reason)
                continue
            seen = step.data.observe(cell, context)
            row = {
                "n_examples": len(cell.examples),
                "n_values": seen.n_values,
                "n_units": seen.n_units,
            }
            if cause := why_undecidable(seen, step.rule):
                reason = f"decodability cannot be tested, since {cause}"
            else:
                scales = quieting(step.data.view.matrix(context)) if scales is None else scales
                found = measure_likeness(seen, scales, step.rule, draws(step.seed, "flips"))
                row |= asdict(found)
                reason = (
                    None if found.decodable else "units of one value are no more alike than others"
                )
            yield step, Artifact(tables={"strict_decodability": [row]}, reason=reason)

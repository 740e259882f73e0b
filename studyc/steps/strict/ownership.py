"""The strict ownership of a cell that is strictly decodable, or whose design forces it."""

from dataclasses import dataclass

from studyc.methods.arrays import draws
from studyc.methods.cells import Cell, is_function_of
from studyc.methods.strict.ownership import (
    MOST_ENTRIES,
    MOST_VALUES,
    Design,
    StrictOwnershipRule,
    regress,
    verdict_on,
)
from studyc.steps.base import Artifact, Context, Row, Step
from studyc.steps.concept import Concept
from studyc.steps.strict.data import StrictData
from studyc.steps.strict.decodability import StrictDecodability

FORCED = "its related concepts settle it"


def design_of(
    data: StrictData, related: tuple[Concept, ...], cell: Cell, context: Context
) -> Design | str:
    """Or why the concept cannot be told from its related concepts."""
    for other in related:
        if is_function_of(cell.example_codes, context.read(other).arrays["codes"]):
            return FORCED
    others = [data.codes_of(other, cell, context) for other in related]
    most = min(MOST_VALUES, MOST_ENTRIES // len(cell.codes))
    if len(cell.values) + sum(len(set(codes.tolist())) for codes in others) > most:
        return f"it and its related concepts have over {most:,} values"
    design = Design.of(cell.codes, others)
    return design if design.unique.size else FORCED


@dataclass(frozen=True, eq=False, kw_only=True)
class StrictOwnership(Step):
    kind = "strict_ownership"

    data: StrictData
    decodability: StrictDecodability
    related: tuple[Concept, ...]
    rule: StrictOwnershipRule
    seed: int

    def compute(self, context: Context) -> Artifact:
        cell = self.data.cell_data.form(context)
        if self.data.why_empty(cell, context):
            return Artifact()
        design = design_of(self.data, self.related, cell, context)
        if design != FORCED and context.read(self.decodability).reason is not None:
            return Artifact()
        row, verdict, cause = self._measure(cell, design, context)
        return Artifact(
            tables={"strict_removals": [row | {"verdict": verdict, "forced": cause == FORCED}]},
            reason=cause and f"ownership cannot be told, since {cause}",
        )

    def _measure(
        self, cell: Cell, design: Design | str, context: Context
    ) -> tuple[Row, str, str | None]:
        if isinstance(design, str):
            return {}, "undetermined", design
        seen, row = self.data.observe(cell, context), {"removed_rank": design.related.shape[1]}
        if (found := regress(seen, design, draws(self.seed, "blocks"))) is None:
            return row, "undetermined", "its variance cannot be told from the noise of so few units"
        tail, theirs = (1 - self.rule.interval_level) / 2, found.related_unique
        shares = {
            "own_share": found.unique.estimate,
            "own_share_low": found.unique.bound(tail),
            "own_share_high": found.unique.bound(1 - tail),
            "related_share": theirs and theirs.estimate,
            "surviving_share": found.raw_share,
            "noise_share": found.noise_share,
        }
        return row | shares, *verdict_on(found, self.rule)

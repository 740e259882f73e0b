"""The strict ownership of a decodable cell."""

from dataclasses import asdict, dataclass

import numpy as np

from studyc.methods.arrays import LEFT_OUT, span
from studyc.methods.strict.ownership import (
    StrictOwnershipRule,
    beyond_leaks,
    measure_survival,
    unpredicted_share,
)
from studyc.steps.base import Artifact, Context, Row, Step
from studyc.steps.decodability import Decodability
from studyc.steps.ownership import Related
from studyc.steps.views import CellData


@dataclass(frozen=True, eq=False, kw_only=True)
class StrictOwnership(Step):
    kind = "strict_ownership"

    data: CellData
    probe: Decodability
    related: tuple[Related, ...]
    rule: StrictOwnershipRule

    def compute(self, context: Context) -> Artifact:
        if context.read(self.probe).reason is not None:
            return Artifact()
        row = self._measure(context)
        verdict = self.rule.verdict(row["own_share"])
        cause = self._why_undetermined(verdict, row, context)
        return Artifact(
            tables={"strict_removals": [row | {"verdict": "undetermined" if cause else verdict}]},
            reason=cause and f"ownership cannot be told, since {cause}",
        )

    def _measure(self, context: Context) -> Row:
        probe, cell = context.read(self.probe), self.data.form(context)
        basis = probe.arrays["basis"]
        z, lent, unpredicted = self.data.project(context, cell, basis), [basis[:, :0]], 1.0
        for each in self.related:
            other, fitted = each.data.form(context), context.read(each.probe)
            if ((codes := other.row_codes[cell.rows]) != LEFT_OUT).any():
                unpredicted = min(unpredicted, unpredicted_share(z, cell.codes, codes))
            if fitted.reason is None:
                own = each.data.project(context, other, directions := fitted.arrays["basis"])
                lent.append(directions[:, beyond_leaks(own, other.codes, z.shape[1], self.rule)])

        spectra = probe.tables["spectra"][: basis.shape[1]]
        survival = measure_survival(
            basis,
            np.array([row["variance"] for row in spectra]),
            np.array([row["null_variance"] for row in spectra]),
            span(np.hstack(lent), self.rule.span_tolerance),
        )
        forced = any(each.settles(cell, context) for each in self.related)
        return asdict(survival) | {"unpredicted_share": unpredicted, "forced": forced}

    def _why_undetermined(self, verdict: str, row: Row, context: Context) -> str | None:
        if row["forced"]:
            return "it is a function of a related concept"
        for probe in (context.read(each.probe) for each in self.related):
            if verdict != "inherited" and probe.row("decodability").get("probe_rank") is None:
                return f"for a related concept {probe.reason}"
        if verdict == "owned" and row["unpredicted_share"] < self.rule.strict_owned_share:
            return "a related concept predicts most of its code, but is too weak to be removed"
        if verdict != "owned" and row["random_share"] < self.rule.strict_owned_share:
            return f"the related concepts span {1 - row['random_share']:.0%} of the dimensions"
        return None

"""The data of a cell as the strict rules read it: every value, with no floor, and its units."""

from dataclasses import dataclass

import numpy as np

from studyc.methods.arrays import Ints
from studyc.methods.cells import Cell, form_cell
from studyc.methods.strict.units import Observations
from studyc.steps.base import Artifact, Context, Inputs, Step
from studyc.steps.concept import Concept
from studyc.steps.views import CellData, View
from studyc.tasks.splits import join_groups


@dataclass(frozen=True, eq=False, kw_only=True)
class Units(Step):
    """Stores which examples belong together, so that each cell's key need not hash them."""

    kind = "units"
    batched_over = ("unit",)

    codes: Ints

    def compute(self, context: Context) -> Artifact:
        return Artifact({"units": self.codes})


@dataclass(frozen=True, eq=False)
class StrictData(Inputs):
    view: View
    concept: Concept
    units: Units | None
    """None where each example is a unit."""

    @property
    def cell_data(self) -> CellData:
        return CellData(self.view, self.concept, min_examples_per_value=1)

    def why_empty(self, cell: Cell, context: Context) -> str | None:
        if reason := context.read(self.view.selection).reason:
            return reason
        if cell.conflict is not None:
            return "the tokens up to this position do not determine the concept"
        return "fewer than two values are kept" if len(cell.values) < 2 else None

    def observe(self, cell: Cell, context: Context) -> Observations:
        """Examples that share an activation, up to rounding, join their units."""
        selection, examples = context.read(self.view.selection).arrays, cell.examples
        rows = selection["row_of"][examples]
        twins = selection["twin_of"][examples] if "twin_of" in selection else rows
        stated = context.read(self.units).arrays["units"][examples] if self.units else twins
        units = np.zeros(len(cell.row_codes), dtype=np.int64)
        units[rows] = join_groups(stated, twins)
        x = self.view.matrix(context)
        return Observations(
            x if len(cell.rows) == len(x) else x[cell.rows], cell.codes, units[cell.rows]
        )

    def codes_of(self, other: Concept, cell: Cell, context: Context) -> Ints:
        """Another concept's values in this cell's rows."""
        codes = context.read(other).arrays["codes"]
        return form_cell(codes, self.view.row_of(context), 1).row_codes[cell.rows]

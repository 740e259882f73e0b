"""The data of a cell, as the stages read it."""

import numpy as np

from studyc.core.arrays import LEFT_OUT, Floats, Ints, unit_rows
from studyc.core.cells import CellRows, form_cell, without_directions
from studyc.core.steps import Context, Inputs, Step
from studyc.spec.fields import Setting
from studyc.steps.concept import StoreConcept
from studyc.steps.unembedding import Unembedding

_ROWS_AT_ONCE = 1024


class View(Inputs):
    """One layer's activations under one setting: a row for each distinct activation kept."""

    activations: Step
    selection: Step
    setting: Setting
    unembedding: Unembedding | None = None

    def row_of(self, context: Context) -> Ints:
        return context.read(self.selection).arrays["row_of"]

    def matrix(self, context: Context) -> Floats:
        return context.hold(self, lambda: self._prepare(context))

    def _prepare(self, context: Context) -> Floats:
        rows, first = np.unique(self.row_of(context), return_index=True)
        examples = first[rows != LEFT_OUT]
        raw = context.read(self.activations).arrays["activations"]
        unembedding = dict(context.read(self.unembedding).arrays) if self.unembedding else {}
        x = np.empty((len(examples), raw.shape[1]))
        for start in range(0, len(examples), _ROWS_AT_ONCE):  # so temporaries stay small
            part = examples[start : start + _ROWS_AT_ONCE]
            block = raw[part].astype(float)
            if self.setting == "norm":
                block = unit_rows(block)
            elif self.setting == "answer":
                directions = unembedding["vectors"][unembedding["index"][part]]
                block = without_directions(block, directions.astype(float))
            x[start : start + _ROWS_AT_ONCE] = block
        return x


class CellData(Inputs):
    view: View
    concept: StoreConcept
    min_examples_per_value: int

    def form(self, context: Context) -> CellRows:
        codes = context.read(self.concept).arrays["codes"]
        return form_cell(codes, self.view.row_of(context), self.min_examples_per_value)

    def values(self, context: Context, cell: CellRows) -> tuple[list[str], Floats | None]:
        """The labels of the cell's values, and their positions if they have an order."""
        rows = [context.read(self.concept).tables["concept_values"][i] for i in cell.values]
        positions = [row["position"] for row in rows]
        return [row["value"] for row in rows], None if None in positions else np.array(positions)

    def whole_range(self, context: Context) -> float:
        """Of the positions of all of an ordered concept's values, kept or not."""
        rows = context.read(self.concept).tables["concept_values"]
        return float(np.ptp([row["position"] for row in rows]))

    def project(self, context: Context, cell: CellRows, onto: Floats) -> Floats:
        """The cell's centred rows times `onto`."""
        z = (self.view.matrix(context) @ onto)[cell.rows]
        return np.asarray(z - z.mean(axis=0))

"""Takes one layer of stored activations in, in place of a capture and a selection."""

from dataclasses import dataclass

from studyc.methods.strict.units import twins
from studyc.models.stored import StoredActivations
from studyc.steps.base import Artifact, Context, Step
from studyc.steps.selection import number_distinct


@dataclass(frozen=True, eq=False, kw_only=True)
class Import(Step):
    kind = "import"

    file: StoredActivations
    layer: int
    rows: tuple[int, ...]

    def compute(self, context: Context) -> Artifact:
        activations = self.file.read(self.layer, self.rows)
        row_of = number_distinct(row.tobytes() for row in activations)
        return Artifact(
            {"activations": activations, "row_of": row_of, "twin_of": twins(activations, row_of)}
        )

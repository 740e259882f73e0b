"""Takes one layer of stored activations in, in place of a capture and a selection."""

from dataclasses import replace

from studyc.core.arrays import number_distinct
from studyc.core.steps import Artifact, Context, Cost
from studyc.core.twins import twins
from studyc.core.work import DataSizes, Work
from studyc.models.stored import StoredActivations
from studyc.steps.capture import Activations


class Import(Activations):
    kind = "import"

    file: StoredActivations
    layer: int
    rows: tuple[int, ...]

    def work(self, sizes: DataSizes) -> Work:
        return Work(seconds=4e-8 * sizes.examples * sizes.width)

    def compute(self, context: Context) -> Artifact:
        activations = self.file.read(self.layer, self.rows)
        row_of = number_distinct(row.tobytes() for row in activations)
        return Artifact(
            {"activations": activations, "row_of": row_of, "twin_of": twins(activations, row_of)}
        )

    def cost(self, examples: int, width: int) -> Cost:
        return replace(super().cost(examples, width), memory={"layer": 18 * examples * width})

"""Holds a diagnostic's permutation tests to a false discovery rate over a probe's cells."""

from collections.abc import Set
from dataclasses import replace

from studyc.core.arrays import q_values
from studyc.core.steps import Artifact, Context, Inputs, Step


class PermutationTest(Inputs):
    cell: int
    step: Step
    fdr: float


class Discoveries(Step):
    kind = "discoveries"

    table: str
    tests: tuple[PermutationTest, ...]

    def without(self, missing: Set[Step]) -> Step:
        return replace(self, tests=tuple(test for test in self.tests if test.step not in missing))

    def compute(self, context: Context) -> Artifact:
        taken = {test: row for test in self.tests if (row := context.read(test.step).row("_test"))}
        found = q_values([row["p_value"] for row in taken.values()])
        rows = [
            {"cell": test.cell, **row, "q_value": q}
            | {"confirmed": row["meets_conditions"] and q <= test.fdr}
            for (test, row), q in zip(taken.items(), found, strict=True)
        ]
        return Artifact(tables={self.table: rows})

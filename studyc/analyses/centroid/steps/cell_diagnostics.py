"""The diagnostics of one decodable cell."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from studyc.core.arrays import Floats
from studyc.core.cells import CellRows
from studyc.core.steps import Artifact, Context, Step
from studyc.steps.views import CellData

from ..methods.decodability import weighted_centroids
from ..methods.diagnostics import discriminant
from ..methods.diagnostics.arrangement import ArrangementRule, check_arrangement
from ..methods.diagnostics.covariance import covariances, with_oas
from ..methods.diagnostics.distances import DistanceRule, check_distances
from ..methods.diagnostics.periodicity import PeriodicityRule, check_periodicity
from ..methods.diagnostics.residual import ResidualRule, check_residual
from .decodability import Decodability


class CellDiagnostic(Step):
    data: CellData
    probe: Decodability
    seed: int

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        decodable = [step for step in steps if context.read(step.probe).reason is None]
        yield from ((step, Artifact()) for step in steps if step not in decodable)
        if decodable:
            cells = [step.data.form(context) for step in decodable]
            yield from cls.measure_all(decodable, cells, context)

    @classmethod
    def measure_all(
        cls, steps: Sequence[Self], cells: list[CellRows], context: Context
    ) -> Iterator[tuple[Step, Artifact]]:
        for step, cell in zip(steps, cells, strict=True):
            yield step, step.measure(cell, context)

    def measure(self, cell: CellRows, context: Context) -> Artifact:
        raise NotImplementedError

    def basis(self, context: Context) -> Floats:
        return context.read(self.probe).arrays["basis"]

    def coordinates(self, cell: CellRows, context: Context) -> Floats:
        return self.data.project(context, cell, self.basis(context))


class CheckDiscriminant(CellDiagnostic):
    kind = "lda"

    rule: discriminant.DiscriminantRule

    @classmethod
    def measure_all(
        cls, steps: Sequence[Self], cells: list[CellRows], context: Context
    ) -> Iterator[tuple[Step, Artifact]]:
        x = steps[0].data.view.matrix(context)
        for members, covariance in covariances(x, [cell.row_codes for cell in cells]):
            shrunk = with_oas(covariance, len(cells[members[0]].rows))
            factor = np.asarray(np.linalg.cholesky(shrunk), dtype=float)
            for index in members:
                yield steps[index], steps[index]._compare(cells[index], x, factor, context)

    def _compare(self, cell: CellRows, x: Floats, factor: Floats, context: Context) -> Artifact:
        z = self.coordinates(cell, context)
        fit = discriminant.fit_discriminant(z, cell.codes, self.rule, seed=self.seed)
        leading = self.basis(context) @ fit.directions[:, 0]
        cosine = discriminant.full_space_cosine(x, cell.row_codes, factor, leading)
        summary = {
            "permutation_rank": fit.permutation_rank,
            "accuracy_rank": fit.accuracy_rank,
            "confirmed_rank": min(fit.permutation_rank, fit.accuracy_rank),
            "shrunk": fit.shrunk,
            "full_space_cosine": cosine,
            "agreement": discriminant.agreement(cosine, self.rule),
        }
        columns = enumerate(zip(fit.eigenvalues, fit.null, fit.accuracy, strict=True), start=1)
        directions = [
            {"direction": j, "eigenvalue": value, "null_eigenvalue": null, "accuracy": accuracy}
            for j, (value, null, accuracy) in columns
        ]
        return Artifact(tables={"lda": [summary], "lda_directions": directions})


class CheckResidual(CellDiagnostic):
    kind = "marchenko_pastur"

    rule: ResidualRule

    @classmethod
    def measure_all(
        cls, steps: Sequence[Self], cells: list[CellRows], context: Context
    ) -> Iterator[tuple[Step, Artifact]]:
        x = steps[0].data.view.matrix(context)
        for members, covariance in covariances(x, [cell.row_codes for cell in cells]):
            for step, cell in ((steps[index], cells[index]) for index in members):
                found = check_residual(covariance, step.basis(context), len(cell.rows), step.rule)
                yield step, _as_row("marchenko_pastur", found)


class CheckDistances(CellDiagnostic):
    kind = "distances"

    rule: DistanceRule

    def measure(self, cell: CellRows, context: Context) -> Artifact:
        x, basis = self.data.view.matrix(context), self.basis(context)
        return _as_row("distances", check_distances(x, cell.rows, basis, self.rule, seed=self.seed))


class CheckPeriodicity(CellDiagnostic):
    kind = "periodicity"

    rule: PeriodicityRule

    def measure(self, cell: CellRows, context: Context) -> Artifact:
        if self.data.values(context, cell)[1] is None:
            return Artifact()
        _, centroids, _ = weighted_centroids(self.coordinates(cell, context), cell.codes)
        return _as_row("_test", check_periodicity(centroids, self.rule, seed=self.seed))


class CheckArrangement(CellDiagnostic):
    kind = "mahalanobis"

    rule: ArrangementRule

    def measure(self, cell: CellRows, context: Context) -> Artifact:
        z = self.coordinates(cell, context)
        return _as_row("_test", check_arrangement(z, cell.codes, self.rule, seed=self.seed))


def _as_row(table: str, result: Any) -> Artifact:
    return Artifact(tables={table: [] if result is None else [asdict(result)]})

"""Stage 3, for a cell whose shape is selected and aligned."""

from dataclasses import asdict, replace

from studyc.core.arrays import leading_axes
from studyc.core.cells import CellRows, is_function_of
from studyc.core.steps import Artifact, Context, Inputs, Step
from studyc.steps.views import CellData

from ..methods.evidence import Groups
from ..methods.ownership import assess_ownership, remove_related
from .decodability import Decodability
from .shape import FitShapes, Fitting, curve_rows


class Related(Inputs):
    data: CellData
    probe: Decodability

    def settles(self, cell: CellRows, context: Context) -> bool:
        """If so, its centroids span the cell's code whatever the model does."""
        return is_function_of(cell.example_codes, context.read(self.data.concept).arrays["codes"])


class AssessOwnership(Step):
    kind = "ownership"
    version = 3

    fitting: Fitting
    shape: FitShapes
    related: tuple[Related, ...]
    span_tolerance: float

    def compute(self, context: Context) -> Artifact:
        fitted = None if context.read(self.shape).reason else self.fitting.fit(context)
        if fitted is None:
            return Artifact()
        fit, z, codes = fitted
        related = [context.read(each.probe) for each in self.related]
        for probe in related:
            sizes = probe.row("decodability")
            # One that is not decodable has nothing to remove. One that went untested may have.
            if sizes["n_values"] > 1 and sizes.get("probe_rank") is None:
                return Artifact(reason=f"no ownership, since for a related concept {probe.reason}")
        probes = [probe for probe in related if probe.reason is None]
        onto, removed_rank = remove_related(
            context.read(self.fitting.probe).arrays["basis"],
            [probe.arrays["basis"] for probe in probes],
            self.span_tolerance,
        )
        cell = self.fitting.data.form(context)
        z_after = self.fitting.data.project(context, cell, onto)
        ownership = assess_ownership(fit.comparison, z, z_after, codes)

        summary = asdict(ownership) | {
            "n_related_decodable": len(probes),
            "removed_rank": removed_rank,
            "forced": any(each.settles(cell, context) for each in self.related),
        }
        before = fit.comparison
        after = replace(before, groups=Groups.of(z_after, codes, len(before.groups.counts)))
        points = enumerate(leading_axes(after.groups.centroids))
        return Artifact(
            tables={
                "removals": [summary],
                "centroids_after_removal": [{"step": step, **axes} for step, axes in points],
                "curves_after_removal": curve_rows(after, before.best_named),
            }
        )

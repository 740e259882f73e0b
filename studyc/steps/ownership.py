"""Stage 3, for a cell whose shape is selected and aligned."""

from dataclasses import asdict, dataclass

from studyc.methods.evidence import Groups
from studyc.methods.ownership import assess_ownership, remove_related
from studyc.steps.base import Artifact, Context, Step
from studyc.steps.decodability import Decodability
from studyc.steps.shape import Fitting, Shape
from studyc.steps.views import leading_axes


@dataclass(frozen=True, eq=False, kw_only=True)
class Ownership(Step):
    kind = "ownership"

    fitting: Fitting
    shape: Shape
    related: tuple[Decodability, ...]
    span_tolerance: float

    def compute(self, context: Context) -> Artifact:
        fitted = None if context.read(self.shape).reason else self.fitting.fit(context)
        if fitted is None:
            return Artifact()
        fit, z, codes = fitted
        related = [context.read(step) for step in self.related]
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
        data = self.fitting.data
        z_after = data.project(context, data.form(context), onto)
        ownership = assess_ownership(fit.comparison, z, z_after, codes)

        summary = asdict(ownership) | {
            "n_related_decodable": len(probes),
            "removed_rank": removed_rank,
        }
        centroids = Groups.of(z_after, codes, len(fit.comparison.groups.counts)).centroids
        after = [{"step": step, **axes} for step, axes in enumerate(leading_axes(centroids))]
        return Artifact(tables={"removals": [summary], "centroids_after_removal": after})

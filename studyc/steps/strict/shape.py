"""The strict shape and periods of a decodable cell."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Self

from studyc.methods.evidence import Groups
from studyc.methods.strict.centroids import Centroids
from studyc.methods.strict.shapes import StrictShapeRule, find_periods, name_shape
from studyc.steps.base import Artifact, Context, Step
from studyc.steps.decodability import Decodability
from studyc.steps.shape import NO_ORDER, period_columns
from studyc.steps.views import CellData


@dataclass(frozen=True, eq=False, kw_only=True)
class StrictShape(Step):
    kind = "strict_shape"

    data: CellData
    probe: Decodability
    known_periods: tuple[float, ...]
    rule: StrictShapeRule

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        import scipy.linalg  # noqa: F401, since only a library that is loaded can be limited
        from threadpoolctl import threadpool_limits

        # NumPy and SciPy each have a pool of threads, and on small matrices they starve each other.
        with threadpool_limits(1, "blas"):
            yield from super().run(steps, context)

    def compute(self, context: Context) -> Artifact:
        probe, data, rule = context.read(self.probe), self.data, self.rule
        if probe.reason is not None:
            return Artifact()
        cell = data.form(context)
        if (positions := data.values(context, cell)[1]) is None:
            return Artifact(reason=NO_ORDER)
        if not rule.strict_min_values <= len(positions) <= rule.strict_max_values:
            limits = f"{rule.strict_min_values} to {rule.strict_max_values:,} values"
            return Artifact(reason=f"a shape needs {limits}, and it has {len(positions):,}")

        z = data.project(context, cell, probe.arrays["basis"])
        points = Groups.of(z, cell.codes, len(positions)).centroids
        centroids = Centroids.of(points, positions, self.known_periods)
        if not centroids.can_be_searched:
            return Artifact(reason="its values lie too far apart to search for periods: try `bins`")
        naming = name_shape(centroids, rule)
        accounts = [
            {
                "account": name,
                "chosen": name == naming.shape,
                "lead_over_unordered": account.lead_over(naming.accounts["unordered"]),
                "lead_over_smooth": account.lead_over(naming.accounts["smooth"]),
                "variance_share": account.explained_share,
            }
            | period_columns(sorted(account.periods, reverse=True))
            for name, account in naming.accounts.items()
        ]
        periods = list(map(asdict, find_periods(naming, rule)))
        return Artifact(
            tables={"strict_shape_evidence": accounts, "strict_period_evidence": periods}
        )

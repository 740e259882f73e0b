"""The steps of a centroid probe's diagnostics."""

from collections import defaultdict
from typing import Any

from studyc.methods.diagnostics.arrangement import ArrangementRule
from studyc.methods.diagnostics.discriminant import DiscriminantRule
from studyc.methods.diagnostics.distances import DistanceRule
from studyc.methods.diagnostics.periodicity import PeriodicityRule
from studyc.methods.diagnostics.residual import ResidualRule
from studyc.methods.diagnostics.superposition import SuperpositionRule
from studyc.planning.plan import S
from studyc.planning.sources import Place, Sources
from studyc.spec.probes import CentroidProbe
from studyc.steps import cell_diagnostics as of_cell
from studyc.steps.decodability import Decodability
from studyc.steps.discoveries import Discoveries, Test
from studyc.steps.floors import Floors
from studyc.steps.layer_diagnostics import Norms, Superposition
from studyc.steps.verdicts import Claims

_OF_CELL: dict[type[of_cell.CellDiagnostic], Any] = {
    of_cell.Discriminant: DiscriminantRule,
    of_cell.Residual: ResidualRule,
    of_cell.Distances: DistanceRule,
    of_cell.Periodicity: PeriodicityRule,
    of_cell.Arrangement: ArrangementRule,
}
_OF_SHAPE = (of_cell.Periodicity, of_cell.Arrangement)


class Diagnostics:
    def __init__(self, name: str, probe: CentroidProbe, sources: Sources) -> None:
        self.name, self.probe, self.sources = name, probe, sources
        self.draft, self.seed = sources.draft, sources.study.seed
        self.tests: dict[str, list[Test]] = defaultdict(list)

    def add_layer(self, place: Place, layer: int, cells: list[Claims]) -> None:
        """Plans the diagnostics of the cells that share one view."""
        if not cells:
            return
        wanted, thresholds = self.probe.diagnostics, self.sources.study.thresholds_of(place.task)
        view, size = cells[0].probe.data.view, cells[0].probe.size
        rates = {"periodicity": thresholds.circle_fdr, "mahalanobis": thresholds.mahalanobis_fdr}

        for kind, rule_type in _OF_CELL.items():
            if kind.kind not in wanted or (kind in _OF_SHAPE and cells[0].shape is None):
                continue
            rule = thresholds.rule(rule_type)
            for claims in cells:
                step = self._add(kind, claims.cell, claims.probe, rule=rule)
                if kind in _OF_SHAPE:
                    self.tests[kind.kind].append(Test(claims.cell, step, rates[kind.kind]))

        # A floor decides which values stay, and that is the same under every setting.
        if "floors" in wanted and view.setting == self.probe.settings[0]:
            for claims in cells:
                options = {"rule": claims.probe.rule, "other_floors": thresholds.other_floors}
                self._add(Floors, claims.cell, claims.probe, **options)

        about = {**place.labels, "layer": layer}
        if "norms" in wanted:
            raw = self.sources.view(place, layer, "raw")
            self.draft.add(Norms, about, lambda: {"view": raw, "size": size})
        if "superposition" in wanted:
            about |= {"setting": view.setting, "probe": self.name}
            options = {
                "probes": {str(claims.probe.about["concept"]): claims.probe for claims in cells},
                "rule": thresholds.rule(SuperpositionRule),
                "seed": self.seed,
                "size": f"up to {len(cells) * (len(cells) - 1) // 2:,} pairs",
            }
            self.draft.publish(self.draft.add(Superposition, about, lambda: options), about)

    def finish(self) -> None:
        for table, tests in self.tests.items():
            options = {"table": table, "tests": tuple(tests), "size": f"{len(tests):,} cells"}
            self.draft.add(Discoveries, {"probe": self.name, "table": table}, options.copy)

    def _add(self, kind: type[S], cell: int, probe: Decodability, **options: Any) -> S:
        options |= {"data": probe.data, "probe": probe, "seed": self.seed, "size": probe.size}
        step = self.draft.add(kind, probe.about, options.copy)
        self.draft.publish(step, {"cell": cell})
        return step

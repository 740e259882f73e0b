"""The steps of a centroid probe."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any

from studyc.methods.causal import CausalRule
from studyc.methods.decodability import RankRule
from studyc.methods.dimension import DimensionRule
from studyc.methods.selection import BarRule, FitRule
from studyc.methods.strict.causal import StrictCausalRule
from studyc.methods.strict.decodability import StrictDecodabilityRule
from studyc.methods.strict.ownership import StrictOwnershipRule
from studyc.methods.strict.shapes import StrictShapeRule
from studyc.methods.tiers import TierRule
from studyc.models.checkpoints import Weights
from studyc.planning.diagnostics import Diagnostics
from studyc.planning.plan import S
from studyc.planning.sources import Place, Sources
from studyc.spec.probes import CentroidProbe, Setting
from studyc.steps.causal_use import CausalUse
from studyc.steps.decodability import Decodability
from studyc.steps.ownership import Ownership, Related
from studyc.steps.shape import Fitting, Shape
from studyc.steps.strict.causal_use import StrictCausalUse
from studyc.steps.strict.data import StrictData
from studyc.steps.strict.decodability import StrictDecodability
from studyc.steps.strict.ownership import StrictOwnership
from studyc.steps.strict.shape import StrictShape
from studyc.steps.tier import Tier
from studyc.steps.verdicts import Claims, StrictClaims, VerdictRule, Verdicts
from studyc.steps.views import CellData


def plan_centroid_probe(name: str, probe: CentroidProbe, sources: Sources) -> None:
    cells: list[Claims] = []
    diagnostics = Diagnostics(name, probe, sources)
    for model, task in sources.study.pairs_of(probe):
        for place in sources.places(model, task):
            for layer, setting in product(probe.among(place.subject.layers), probe.settings):
                planned = list(_Layer(sources, name, probe, place, layer, setting).plan())
                diagnostics.add_layer(place, layer, planned)
                cells += planned
    diagnostics.finish()
    options = {"cells": tuple(cells), "size": f"{len(cells):,} cells"}
    sources.draft.add(Verdicts, {"probe": name}, lambda: options)


class _Layer:
    """Plans the cells that share one view: a layer of a place, under a setting."""

    def __init__(
        self,
        sources: Sources,
        name: str,
        probe: CentroidProbe,
        place: Place,
        layer: int,
        setting: Setting,
    ) -> None:
        self.sources, self.name, self.probe = sources, name, probe
        self.place, self.layer, self.setting = place, layer, setting
        self.task = sources.study.tasks[place.task]
        self.thresholds = sources.study.thresholds_of(place.task)
        self.rule = cache(self.thresholds.rule)
        self.seed = sources.study.seed
        self.labels = {**place.labels, "layer": layer, "setting": setting}
        self.claims = probe.tested
        self.intervened = self.task.concepts_among(probe.intervene_on)

    def plan(self) -> Iterator[Claims]:
        for concept in self.sources.study.concepts_of(self.probe, self.place.task):
            labels = {**self.labels, "probe": self.name, "concept": concept}
            draft = self.sources.draft
            cell = draft.number("cells", "cell", labels)
            claims = self._claims(cell, concept)
            for step in claims.steps:
                draft.publish(step, {"cell": cell})
            draft.exports.append(claims.export)
            yield claims

    def _claims(self, cell: int, concept: str) -> Claims:
        probe, rule = self._decodability(concept), self.rule(VerdictRule)
        claims = partial(Claims, cell, rule, self.setting, probe.data.view.selection, probe)
        if set(self.claims) == {"decodability"}:
            untested: tuple[str, ...] = ("only decodability is claimed",)
            return claims(None, None, None, None, untested, self._strict(concept))

        spec = self.task.concepts[concept]
        fitting = Fitting(probe.data, probe, spec.periods, self.rule(FitRule))
        shape = self._add(
            Shape,
            concept,
            fitting=fitting,
            bar=self.rule(BarRule),
            min_alignment=self.thresholds.min_alignment,
        )
        tier = self._add(
            Tier,
            concept,
            fitting=fitting,
            shape=shape,
            rule=self.rule(TierRule),
            dimension_rule=self.rule(DimensionRule),
            seed=self.seed,
        )
        unowned, uncaused = self._why_no_ownership(concept), self._why_no_causal_use(concept)
        ownership = None if unowned else self._ownership(concept, shape)
        causal_use = None if uncaused else self._causal_use(concept, shape)
        untested = tuple(filter(None, (unowned, uncaused)))
        return claims(shape, tier, ownership, causal_use, untested, self._strict(concept))

    def _strict(self, concept: str) -> StrictClaims | None:
        """Each published claim that is planned has a strict one."""
        if not self.probe.strict:
            return None
        sources, task, spec = self.sources, self.place.task, self.task.concepts[concept]
        view = partial(sources.view, self.place, self.layer)
        labelled = sources.concept(task, concept), sources.units(task, concept)

        def add(kind: type[S], rule: type, setting: Setting = self.setting, **options: Any) -> S:
            options |= {"data": StrictData(view(setting), *labelled), "seed": self.seed}
            return self._add(kind, concept, rule=self.rule(rule), **options)

        decodability = add(StrictDecodability, StrictDecodabilityRule)
        named = owned = used = None
        if set(self.claims) != {"decodability"}:
            named = add(StrictShape, StrictShapeRule, known_periods=spec.periods)
            related = tuple(sources.concept(task, name) for name in sorted(spec.related))
            shared: dict[str, Any] = {"decodability": decodability, "related": related}
            if not self._why_no_ownership(concept):
                owned = add(StrictOwnership, StrictOwnershipRule, **shared)
            if not self._why_no_causal_use(concept):
                passes = (1 + self.thresholds.strict_controls) * self.thresholds.ablation_examples
                used = add(
                    StrictCausalUse, StrictCausalRule, "raw", **shared, **self._model(passes)
                )
        unit = sources.datasets[task].units[concept]
        return StrictClaims(
            decodability, named, owned, used, unit.column, unit.is_input, unit.is_crossed
        )

    def _decodability(self, concept: str) -> Decodability:
        data = CellData(
            self.sources.view(self.place, self.layer, self.setting),
            self.sources.concept(self.place.task, concept),
            self.thresholds.min_examples_per_value,
        )
        return self._add(Decodability, concept, data=data, rule=self.rule(RankRule), seed=self.seed)

    def _ownership(self, concept: str, shape: Shape) -> Ownership:
        probes = map(self._decodability, sorted(self.task.concepts[concept].related))
        return self._add(
            Ownership,
            concept,
            fitting=shape.fitting,
            shape=shape,
            related=tuple(Related(probe.data, probe) for probe in probes),
            span_tolerance=self.thresholds.span_tolerance,
        )

    def _causal_use(self, concept: str, shape: Shape) -> CausalUse:
        rule = self.rule(CausalRule)
        passes = 2 * (1 + rule.random_controls) * (rule.ablation_examples + rule.patching_pairs)
        cell = {"data": shape.fitting.data, "probe": shape.fitting.probe, "shape": shape}
        return self._add(
            CausalUse, concept, **cell, **self._model(passes), rule=rule, seed=self.seed
        )

    def _model(self, passes: int) -> dict[str, Any]:
        """The fields of a step that edits this layer."""
        fields = {"whole": self.sources.whole(self.place), "layer": self.layer}
        return (
            self.sources.model_inputs(self.place)
            | fields
            | {"size": f"up to {passes:,} edited examples"}
        )

    def _why_no_ownership(self, concept: str) -> str | None:
        if "ownership" not in self.claims:
            return "ownership is not claimed"
        return None if self.task.concepts[concept].related else "ownership needs `related` concepts"

    def _why_no_causal_use(self, concept: str) -> str | None:
        if "causal_use" not in self.claims or concept not in self.intervened:
            return "causal use is not claimed"
        if not isinstance(self.place.subject.origin, Weights):
            stand_in = self.sources.study.models[self.place.subject.model].noun
            return f"causal use needs the model, not {stand_in}"
        return "causal use needs an `answer`" if self.task.answer is None else None

    def _add(self, kind: type[S], concept: str, **options: Any) -> S:
        options.setdefault("size", self.sources.size(self.place))
        return self.sources.draft.add(kind, {**self.labels, "concept": concept}, lambda: options)

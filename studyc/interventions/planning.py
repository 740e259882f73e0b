"""The steps of a patch, an ablation or a plugin's own intervention."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from studyc.core.sites import CUMULATIVE, PATTERNS, PROJECTIONS, Site, has_patterns
from studyc.core.steps import Step
from studyc.errors import UserError
from studyc.models.checkpoints import Weights
from studyc.planning.planner import Planner, ReadPoint
from studyc.reporting.phrases import in_words
from studyc.spec.positions import field_names, fields_of
from studyc.steps.editors import Fitted

from .key_parts import sites_of
from .keys import SweepKeys
from .scopes import Scope, scopes_of
from .steps.confirming import Confirm, ConfirmingPairs, Leading, ValidationPairs
from .steps.dissect import Audit, Dissect
from .steps.effects import Effects
from .steps.grid import EffectSizes, Grid, Largest
from .steps.means import Average
from .steps.pairs import Pairs, PromptPair
from .steps.replace import Replace
from .steps.search import Search
from .steps.setup import Setup
from .steps.site_sets import SiteSet
from .steps.sources import OtherModel
from .thresholds import PatchingThresholds

_LEAST_SHARE = 256  # of the pairs, which one worker takes: fewer would not fill a GPU's passes
_MOST_SHARES = 64
_LISTED_UNASKED = 20_000


def plan_intervention(name: str, spec: SweepKeys, planner: Planner) -> None:
    if not (sweeps := _sweeps(name, spec, planner)):
        return
    # A study that asks for some examples' effects gets only those, which its queries may rely on.
    is_asked = any(getattr(i, "by_example", False) for i in planner.study.interventions.values())
    options = {
        "searches": tuple(sweep.search() for sweep in sweeps),
        "most_listed": None if spec.by_example else 0 if is_asked else _LISTED_UNASKED,
        "as_written": planner.as_written.get(name),
        "size": f"sweeps: {len(sweeps):,}",
    }
    effects = planner.draft.share(Effects, {"intervention": name}, options.copy)
    for number, sweep in enumerate(sweeps):
        planner.judge(sweep.confirm(effects, number), {})


def plan_site_scores(name: str, spec: SweepKeys, planner: Planner, point: ReadPoint) -> EffectSizes:
    sweeps = _sweeps(name, spec, planner)
    grids = [s.grid(spec.method) for s in sweeps if s.point.prompt_labels == point.prompt_labels]
    sites = {site: None for grid in grids for each in grid.site_sets for site in each.candidates}
    return EffectSizes(tuple(sites), tuple(grids))


def _sweeps(name: str, spec: SweepKeys, planner: Planner) -> list["_Sweep"]:
    scopes = (_with_senders(spec, scope) for scope in scopes_of(name, spec, planner))
    return [_Sweep(spec, planner, scope) for scope in scopes if scope.site_sets]


def _receivers(spec: SweepKeys, point: ReadPoint) -> tuple[Site, ...]:
    assert isinstance(point.model.origin, Weights)
    if spec.into == "logits":
        return (Site(point.model.origin.checkpoint.n_layers - 1),)
    return sites_of(spec.into or (), point.model.extents)


def _with_senders(spec: SweepKeys, scope: Scope) -> Scope:
    """Under `into`, only the sites that come before a receiver are tried."""
    if not (receivers := _receivers(spec, scope.point)) or not scope.point.model.reachable:
        return scope

    def feeds(site: Site) -> bool:
        return any(map(site.feeds, receivers))

    senders = tuple(each for each in scope.site_sets if any(map(feeds, each.candidates)))
    if scope.site_sets and not senders:
        message = f"none of the sites of `{scope.name}` comes before a site of its `into`"
        raise UserError(message, "name earlier `layers`")
    for each in (each for each in senders if each.ranking):
        if not all(map(feeds, each.candidates)) or {s.part for s in each.candidates} & {
            *PROJECTIONS,
            *PATTERNS,
        }:
            hint = "rank only heads and MLPs that come before a receiver"
            raise UserError(
                f"`{scope.name}` chooses among sites that `into` cannot send from", hint
            )
    return replace(scope, site_sets=senders)


def _path_name(spec: SweepKeys) -> str:
    if not isinstance(spec.into, tuple):
        return "into the logits" if spec.into else spec.path
    names = (
        f"MLP {layer}"
        if site == "mlp"
        else site.replace(":", f" {layer}.")
        if ":" in site
        else f"the {site} of layer {layer}"
        for layer, site in ((member.layer, member.site) for member in spec.into)
    )
    return f"into {in_words(names)}"


class _Sweep:
    def __init__(self, spec: SweepKeys, planner: Planner, scope: Scope) -> None:
        self.spec, self.planner, self.scope = spec, planner, scope
        self.point = scope.point
        self.about = scope.about
        self.thresholds = planner.study.thresholds_of(self.point.task, PatchingThresholds)
        self._is_audited = bool(spec.through) and spec.audit
        self._by_layer: dict[int, list[SiteSet]] = defaultdict(list)
        for sites in scope.site_sets:
            layer = sites.candidates[0].layer if sites.layer is None else sites.layer
            self._by_layer[layer].append(sites)
            is_whole = any(site.part in CUMULATIVE for site in sites.candidates)
            if spec.path == "direct" and sites.ranking and is_whole:
                message = f"`{scope.name}` chooses among sites that hold what others add"
                raise UserError(message, "rank only sublayers, or remove `path: direct`")

    def search(self) -> Search:
        spec = self.spec
        scope = self.scope
        planner = self.planner
        grid = self.grid(spec.method)
        exact = None
        if spec.method == "gradient" and (count := self.thresholds.gradient_checks):
            largest = planner.draft.add(Largest, self.about, grid=grid, count=count)
            exact = self.grid("exact", "exactly", only=largest)
        has_controls = self._is_audited or scope.site_sets[0].n_random
        unit = planner.datasets[self.point.task].answer_unit
        labels: dict[str, Any] = {**scope.labels, "type": spec.type, "part": scope.part}
        labels |= {"counterfactual": spec.source_prompts, "source_model": spec.source_model}
        labels |= {"replacement": spec.put_in, "path": _path_name(spec), "method": spec.method}
        labels |= {"unit": unit and unit.column, "window_size": spec.window}
        weights = grid.layers[0][0].weights
        return Search(
            labels=labels,
            grid=grid,
            exact=exact,
            controls=self.grid(spec.method, "audit") if has_controls else None,
            probes=tuple(self._probes(sites.candidates) for sites in grid.site_sets),
            recurrences=tuple(scope.recurrences(planner, sites) for sites in grid.site_sets),
            support=scope.support,
            is_fitted=scope.is_fitted,
            fitted_at=scope.fitted_at,
            effect_level=self.thresholds.effect_level,
            dtype=weights.dtype,
            setup=self._setup if self._setup.scorers else None,
            damage=self.thresholds.damage,
            n_layers=weights.checkpoint.n_layers,
        )

    def confirm(self, effects: Effects, number: int) -> Confirm:
        planner = self.planner
        point = self.point
        scope = self.scope
        add = planner.draft.add
        shared = {"effects": effects, "search": number}
        fields = self._pairing() | {"is_listed": False, "n_effects": 1, "sweep": self._setup.pairs}
        grid = validation = None
        if (held_out := scope.held_out(planner)) or planner.may_drop(point):
            pairs = add(ConfirmingPairs, self.about, held_out=held_out, **fields)
            grid = self.grid("exact", "confirming", add(Leading, self.about, **shared), pairs)
        if scope.is_validated:
            part = scope.split_part(planner, "validation")
            chosen_on = add(ValidationPairs, self.about, **fields | {"part": part})
            leading = add(Leading, self.about, **shared)
            validation = self.grid("exact", "validation", leading, chosen_on)
        return add(Confirm, self.about, grid=grid, validation=validation, **shared)

    def grid(
        self,
        method: Literal["exact", "gradient"],
        check: str | None = None,
        only: Step | None = None,
        pairs: Pairs | None = None,
    ) -> Grid:
        """`check` names a grid that is not the sweep itself. An `audit` has the controls."""
        setup = self._setup if pairs is None else replace(self._setup, pairs=pairs)
        shares = self._shares()

        def step(layer: int, share: range) -> Replace:
            site_sets = self._by_layer[layer]
            sites = self._sites(layer)
            about = self._about(layer, share) | ({"check": check} if check else {})
            stored = self._other_model(layer, share, setup, check if pairs else None)
            return self.planner.draft.add(
                Replace,
                about,
                weights=self.point.model.origin,
                setup=setup,
                share=(share.start, share.stop),
                method=method,
                site_sets=tuple(site_sets),
                probes=self._probes(sites),
                stored=stored or self._average(layer),
                only=only,
                is_control=check == "audit",
                audit=self._audit(layer) if check == "audit" and self._is_audited else None,
                size=f"examples × sites: {len(share):,} × {len(site_sets):,}",
            )

        layers = tuple(tuple(step(layer, share) for share in shares) for layer in self._by_layer)
        site_sets = tuple(sites for each in self._by_layer.values() for sites in each)
        return Grid(setup.pairs, layers, site_sets, setup.measures)

    def _shares(self) -> list[range]:
        count = len(self.planner.datasets[self.point.task].table.rows)
        count = min(count, self.spec.examples or count)
        size = max(_LEAST_SHARE, -(-count // _MOST_SHARES))
        return [range(start, min(count, start + size)) for start in range(0, count, size)]

    def _about(self, layer: int, share: range) -> dict[str, Any]:
        examples = f"examples {share.start + 1} to {share.stop}"
        return {**self.about, "layer": layer, "examples": examples}

    def _sites(self, layer: int) -> tuple[Site, ...]:
        return tuple({site: None for sites in self._by_layer[layer] for site in sites.candidates})

    def _probes(self, sites: Sequence[Site]) -> tuple[Fitted, ...]:
        return tuple(map(origin.at, sites)) if (origin := self.scope.origin) else ()

    def _audit(self, layer: int) -> Audit:
        sites = self._sites(layer)
        seed = self.planner.study.seed
        stored = [self._other_model(layer, s, self._setup) for s in self._shares()]
        dissected = self.planner.draft.add(
            Dissect,
            {**self.about, "layer": layer},
            weights=self.point.model.origin,
            setup=self._setup,
            sites=sites,
            probes=self._probes(sites),
            stored=tuple(filter(None, [*stored, self._average(layer)])),
            differing_share=self.thresholds.differing_share,
            size=f"sites: {len(sites):,}",
        )
        is_fixed = bool(self.scope.origin and self.scope.origin.width)
        return Audit(dissected, self.thresholds.random_directions, seed, is_fixed)

    def _average(self, layer: int) -> Average | None:
        if self.spec.put_in != "mean":
            return None
        return self.planner.draft.add(
            Average,
            {**self.about, "layer": layer},
            weights=self.point.model.origin,
            pairs=self._setup.pairs,
            tokens=self._setup.prompts.sources,
            sites=self._sites(layer),
            size=f"sites: {len(self._sites(layer)):,}",
        )

    def _other_model(
        self, layer: int, share: range, setup: Setup, check: str | None = None
    ) -> OtherModel | None:
        if self.spec.source_model is None:
            return None
        source = self._source_point
        sites = self._sites(layer)
        return self.planner.draft.add(
            OtherModel,
            self._about(layer, share) | ({"check": check} if check else {}),
            weights=source.model.origin,
            setup=replace(setup, grade=self.planner.grade(source)),
            share=(share.start, share.stop),
            sites=sites,
            size=f"examples × sites: {len(share):,} × {len(sites):,}",
        )

    @cached_property
    def _source_point(self) -> ReadPoint:
        """The point, in the model that the activations come from."""
        if (name := self.spec.source_model) is None:
            return self.point
        [other, *more] = (model for model in self.planner.models if model.name == name)
        if more:
            raise UserError(f"`{name}` has several revisions", "give `from_model` one with one")
        assert isinstance(other.origin, Weights)
        model = self.point.model
        n_layers = other.origin.checkpoint.n_layers
        for site in (site for layer in self._by_layer for site in self._sites(layer)):
            is_alike = other.extents.get(site.part) == model.extents.get(site.part)
            if other.reachable and model.reachable and not (is_alike and site.layer < n_layers):
                raise UserError(
                    f"`{name}` has no `{site.name}` in layer {site.layer} like that of "
                    f"`{model.name}`",
                    "a patch between models needs sites of the same width",
                )
        return replace(self.point, model=other)

    @cached_property
    def _setup(self) -> Setup:
        spec = self.spec
        planner = self.planner
        point = self.point
        measures = spec.measures(planner.study, point.task)
        n_effects = len(self.scope.site_sets) * len(measures)
        fields = self._pairing()
        return Setup(
            pairs=planner.draft.add(Pairs, self.about, n_effects=n_effects, **fields),
            prompts=fields["prompts"],
            grade=planner.grade(point),
            replacement=spec.put_in,
            operator=spec.operator_for(planner.datasets[point.task].prompts[point.prompt]),
            measures=measures,
            fields=fields_of(measures, planner.datasets[point.task].prompts[point.prompt].names),
            scorers=self.scope.scorers(planner),
            hooks_output=tuple(
                at for at in self.scope.at if spec.hooks_output(planner.study, point.task, at)
            ),
            whole=planner.whole(point),
            direct=spec.path == "direct",
            receivers=_receivers(spec, point),
            seed=planner.study.seed,
        )

    def _pairing(self) -> dict[str, Any]:
        spec = self.spec
        planner = self.planner
        point = self.point
        scope = self.scope
        dataset = planner.datasets[point.task]
        other = dataset.counterfactuals.get(spec.source_prompts or "")
        rows = dataset.table.rows
        tokens = planner.tokens(point), planner.tokens(self._source_point, spec.source_prompts)
        assert dataset.answer_unit is not None
        return {
            "prompts": PromptPair(*(tokens[::-1] if spec.put_in == "example" else tokens)),
            "checkpoint": planner.tokens(point).checkpoint,
            "present": np.flatnonzero(other.present) if other else np.arange(len(rows)),
            "allowed": dataset.conditions.get(scope.name),
            "keep": planner.keep(point),
            "part": scope.split_part(planner, "test") if scope.part == "test" else None,
            "replacement": spec.put_in,
            "has_counterfactual": other is not None,
            "of_patterns": any(has_patterns(each.candidates) for each in scope.site_sets),
            "at": tuple((at, scope.position(planner, at)) for at in scope.at),
            "field_names": tuple(field_names(dataset.prompts[point.prompt].fields)),
            "units": dataset.answer_unit.codes,
            "rows": tuple(rows),
            "most": spec.examples,
            "is_listed": spec.by_example,
            "seed": planner.study.seed,
            "size": f"{len(rows):,} examples",
        }

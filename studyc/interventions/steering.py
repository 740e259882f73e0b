"""The keys of a steering, what `check` says of them, and its steps."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from studyc.core.sites import Site
from studyc.data.dataset import Dataset
from studyc.data.splits import PARTS
from studyc.data.table import plain
from studyc.errors import UserError, suggest
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner, ReadPoint
from studyc.spec.concept import Concept
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import CellValue, Invalid, Several, one_of, one_or_more
from studyc.spec.study import Study
from studyc.steps.splits import Parts

from . import checks
from .keys import SharedKeys
from .methods.routes import Along, Route
from .scopes import Scope, scopes_of
from .steps.shifts import Steering
from .steps.site_sets import SiteSet
from .steps.steer import RunSteering
from .steps.steering_effects import Steered, SteeringEffects
from .thresholds import PatchingThresholds

_SHARES = (0.25, 0.5, 0.75, 1.0, 1.5)
_DEVIATIONS = (-4.0, -2.0, -1.0, 1.0, 2.0, 4.0)
Scale = Annotated[float, Field(ge=-1e6, le=1e6)]


class SteerIntervention(SharedKeys):
    """Adds a vector to each example's activation, at several scales, and measures the answer."""

    type: Literal["steer"]
    """The kind of intervention."""
    toward: CellValue = None
    """A value of the concept. Each example moves from its own value's centroid toward that one."""
    by: float | None = None
    """In place of `toward`: each example moves toward the value that lies this many further on."""
    concept: str | None = None
    """The one that `toward` or `by` speaks of, if the task has several."""
    along: Along = "line"
    """`ring` or `curve` follows that shape of an ordered concept, and tries the line beside it."""
    direction: PositiveInt = 1
    """Without `toward` or `by`: which direction of the probe's subspace to go along."""
    scales: Annotated[Several[Scale], Field(min_length=1), one_or_more(float)] | None = None
    """Shares of the way to the value, or standard deviations along a direction."""
    generate: Annotated[int, Field(ge=0, le=200)] = 0
    """Tokens to generate after three prompts, under each change, where no `measure` is of text."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        one_of({"toward": self.toward, "by": self.by}, "a steering", required=False)
        if not (self._has_route or self.through):
            raise Invalid("a steering needs `toward`, `by` or `through`")
        idle = {"direction"} if self._has_route else {"along", "concept"}
        if stated := idle & self.model_fields_set:
            word = "beside" if self._has_route else "without"
            raise Invalid(f"`{min(stated)}` has no meaning {word} `toward` or `by`", "remove it")
        if any(position.startswith("each") for position in self.at or ()):
            raise Invalid("a steering is not tried at `each` token", "list positions, or use `all`")
        return self

    @property
    def has_subspaces(self) -> bool:
        return True

    def is_fitted(self, task: str) -> bool:
        return True

    @property
    def n_changes(self) -> int:
        return super().n_changes * len(self._scales)

    def measures(self, study: Study, task: str) -> tuple[str, ...]:
        """The damage, `kl`, is always among them."""
        spec = study.tasks[task]
        is_measured = self.measure or spec.answer is not None or spec.measures
        return tuple(dict.fromkeys((*(super().measures(study, task) if is_measured else ()), "kl")))

    def obstacle(self, study: Study, model: str, name: str) -> tuple[str, str] | None:
        if (obstacle := super().obstacle(study, model, name)) or not self._has_route:
            return obstacle
        concepts = self._concepts(study, name)
        if len(concepts) > 1:
            return f"`{name}` has several concepts, and `concept` names none", "tasks"
        named = f" `{self.concept}`" if self.concept else ""
        return None if concepts else (f"`{name}` has no concept{named} to steer by", "tasks")

    def hint_for(self, study: Study, task: str) -> str | None:
        if not self._has_route or len(self._concepts(study, task)) == 1:
            return super().hint_for(study, task)
        return (
            "state `concept`: one of a single value or number, which any probe in `through` reads"
        )

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        checks.check_keys(self, name, study, findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        checks.check_sizes(self, name, checked, {})
        for task in dict.fromkeys(task for _, task in self.covered(checked.study)):
            with checked.file.findings.reporting(("interventions", name)):
                self._route(checked.study, task, checked.datasets[task])

    def check_model(
        self, name: str, model: str, checkpoint: Checkpoint, checked: CheckedStudy
    ) -> None:
        if checkpoint.is_encoder and self.generate and model in dict(self.covered(checked.study)):
            message = f"`{model}` is an encoder, which generates no text"
            checked.file.findings.error(("interventions", name, "generate"), message, "remove it")
        checks.check_model(self, name, model, checkpoint, checked)

    def plan(self, name: str, planner: Planner) -> None:
        scopes = scopes_of(name, self, planner)
        tried = tuple(self._steered(planner, each, s) for each in scopes for s in each.site_sets)
        if tried:
            about = {"intervention": name}
            planner.judge(planner.draft.share(SteeringEffects, about, lambda: {"tried": tried}), {})

    def concepts_for(self, study: Study, task: str, probe: str | None) -> list[str | None]:
        if self._has_route:
            return [*self._concepts(study, task)]
        return super().concepts_for(study, task, probe)

    @property
    def _has_route(self) -> bool:
        return self.toward is not None or self.by is not None

    @property
    def _scales(self) -> tuple[float, ...]:
        return self.scales or (_SHARES if self._has_route else _DEVIATIONS)

    def _concepts(self, study: Study, task: str) -> list[str]:
        keys = [
            t if isinstance(t, str) else t.task in (None, task) and t.probe for t in self.through
        ]
        probes = [p for key in keys if key and (p := study.probes.get(key)) and p.reads_concepts]
        return [
            name
            for name, concept in study.tasks[task].concepts.items()
            if self.concept in (None, name)
            and not concept.role_names
            and all(name in study.concepts_of(probe, task) for probe in probes)
        ]

    def _route(self, study: Study, task: str, dataset: Dataset) -> Route | None:
        if not self._has_route:
            return None
        [name] = self._concepts(study, task)
        concept: Concept = study.tasks[task].concepts[name]
        structure = dataset.target(name, binned=False).structure
        count = len(structure.fillers)
        toward = self.toward
        if (
            count
            and dataset.concepts[name].positions is None
            and (self.by is not None or self.along != "line")
        ):
            raise UserError(
                f"the values of `{name}` have no order to move along", "give it an `order`"
            )
        if count and (self.by or 0) % 1:
            raise UserError(f"`by` counts values of `{name}`, and is no whole number", "round it")
        if self.along == "ring" and not (count or concept.periods):
            raise UserError(
                f"`{name}` is continuous, so its ring needs a length", "give it `periods`"
            )
        if self.along == "ring" and not count and concept.bins:
            message = f"the `periods` of `{name}` count `bins`, but a steering moves its numbers"
            raise UserError(message, "steer a concept without `bins`, with `periods` in its units")
        periods = concept.periods or ((count,) if self.along == "ring" else ())
        if toward is not None:
            toward = _place_of(toward, name, structure.fillers, structure.meanings)
        return Route(self.along, toward, self.by, count, periods)

    def _steering(self, planner: Planner, scope: Scope, site: Site) -> Steering:
        study = planner.study
        point = scope.point
        concept = scope.concept
        split = planner.split(point, site, concept)
        target = None
        if concept is not None and not study.tasks[point.task].concepts[concept].role_names:
            target = planner.feeds.of_parts(point, site, concept, False, "train").target
        concepts = [concept]
        origin = scope.origin
        if concept and origin and origin.point and not study.probes[origin.name].reads_concepts:
            concepts.append(None)
        parts = PARTS[2:] if scope.part == "test" else PARTS
        steered = [Parts(planner.split(point, site, each), parts) for each in concepts]
        held_out = [planner.feeds.held_out(point, site, each) for each in concepts]
        if origin and origin.site:  # it was fitted at another position, or to another task
            steered.append(scope.split_part(planner, *parts))
            held_out += filter(None, [scope.held_out(planner)])
        return Steering(
            view=planner.view(point, site, "raw"),
            train=Parts(split, ("train",)),
            steered=tuple(steered),
            held_out=tuple(held_out),
            target=target,
            probe=origin.at(site) if origin else None,
            route=self._route(study, point.task, planner.datasets[point.task]),
            direction=self.direction,
            scales=self._scales,
            random_directions=self._thresholds(study, point).random_directions,
            allowed=planner.datasets[point.task].conditions.get(scope.name),
            validation=scope.split_part(planner, "validation") if scope.is_validated else None,
            keeps_sign=origin is not None and origin.point is None,
            most=self.examples,
            seed=study.seed,
        )

    def _steered(self, planner: Planner, scope: Scope, sites: SiteSet) -> Steered:
        point = scope.point
        step = planner.draft.add(
            RunSteering,
            {**scope.about}
            | {key: value for key, value in sites.labels.items() if value is not None},
            weights=point.model.origin,
            steerings=tuple(self._steering(planner, scope, site) for site in sites.candidates),
            prompts=replace(
                planner.task_prompts(replace(point, read_at="last")),
                position=scope.position(planner, scope.at[0]),
                hooks_output=self.hooks_output(planner.study, point.task, scope.at[0]),
            ),
            scorers=scope.scorers(planner),
            site_set=sites,
            measures=self.measures(planner.study, point.task),
            generate=self.generate,
            size=f"scales: {len(self._scales):,}",
        )
        unit = planner.datasets[point.task].answer_unit
        thresholds = self._thresholds(planner.study, point)
        labels: dict[str, Any] = {**scope.labels, **sites.labels, "type": self.type}
        labels |= {"position": scope.at[0], "position_order": 0, "unit": unit and unit.column}
        labels |= {"replacement": self.along if self._has_route else "direction"}
        labels |= {"path": "total", "method": "exact", "window_size": self.window}
        return Steered(
            step=step,
            labels=labels | {"part": scope.part},
            recurrences=scope.recurrences(planner, sites),
            spares=sites.spares,
            support=scope.support,
            fitted_at=scope.fitted_at,
            effect_level=thresholds.effect_level,
            dtype=step.weights.dtype,
            damage=thresholds.damage,
        )

    @staticmethod
    def _thresholds(study: Study, point: ReadPoint) -> PatchingThresholds:
        return study.thresholds_of(point.task, PatchingThresholds)


def _place_of(
    value: Any, concept: str, labels: tuple[str, ...], meanings: tuple[str, ...]
) -> float:
    """Its number among a concept's values, or itself if the concept is continuous."""
    value = plain(value)
    if not labels:
        if isinstance(value, str):
            raise UserError(f"`{concept}` is continuous, and `toward` is no number", "state one")
        return float(value)
    meaning = str(int(value) if not isinstance(value, str) and value % 1 == 0 else value)
    for names, wanted in ((labels, str(value)), (meanings, meaning)):
        if wanted in names:
            return names.index(wanted)
    raise UserError(f"`{concept}` has no value `{value}`", suggest(str(value), labels, "values"))

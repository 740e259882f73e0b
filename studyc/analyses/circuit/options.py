"""The keys of a `circuit`, what `check` says of them, and its steps."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PlainValidator, PositiveInt, model_validator

from studyc.core.sites import Site
from studyc.errors import suggest
from studyc.interventions.thresholds import PatchingThresholds
from studyc.models.checkpoints import Checkpoint, Weights
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner, ReadPoint
from studyc.spec.analyses import Covering, Intervention
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import ExpressionText, Invalid, Several, one_or_more
from studyc.spec.limits import Limit
from studyc.spec.measures import another_measure, is_built_in, lacking_for, measures_of
from studyc.spec.references import check_coverage, check_field_in, check_in_prompt
from studyc.spec.study import Study
from studyc.spec.variants import Choice, Variant

from .methods.faithfulness import MIB_SHARES
from .steps.pairs import CircuitPairs, MeasuredPairs
from .steps.running import CheckEdges, TestCircuits
from .steps.search import ScoreEdges, graph_of
from .steps.summary import CircuitResults
from .thresholds import CircuitThresholds

EDGES = Limit(3_000_000, "edges in a model that a circuit is searched in", "patch its `heads`")


def _size(value: Any) -> int | float:
    if (type(value) is int and value >= 1) or (type(value) is float and 0 < value <= 1):
        return value
    raise Invalid(f"`{value}` is neither a count nor a share", "write `200` or `0.01`, say")


_Size = Annotated[int | float, PlainValidator(_size, json_schema_input_type=float)]


class CircuitIntervention(Intervention, Covering):
    """Scores every edge of the model, and tests the circuits that the largest ones make."""

    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["circuit"]
    """The kind of intervention."""
    counterfactual: str = Field(alias="from")
    """The task's counterfactual, whose activations the edges outside a circuit carry."""
    method: Literal["eap", "eap_ig"] = "eap_ig"
    """Edge attribution patching, with integrated gradients or without."""
    steps: Annotated[int, Field(ge=1, le=1000)] = 5
    """Under `eap_ig`, the runs that the gradient is averaged over."""
    level: Literal["edges", "nodes"] = "edges"
    """What is scored and chosen. The nodes are the heads and the MLPs."""
    sizes: Annotated[Several[_Size], Field(min_length=1, max_length=100), one_or_more(float)] = (
        MIB_SHARES
    )
    """Of the circuits to test: counts such as `200`, or shares of all such as `0.01`."""
    measure: str | None = None
    """`logit_difference`, `log_probability`, `probability_difference` or a `loss`."""
    part: Literal["all", "test"] = "test"
    """With `all`, it searches and tests on the same examples, and so gives no yes."""
    where: ExpressionText | None = None
    """Uses only the examples for which this is true."""
    examples: PositiveInt | None = None
    """The most examples to search on, and the most to test on, drawn at random."""

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.method == "eap" and "steps" in self.model_fields_set:
            raise Invalid("`steps` has no meaning beside `method: eap`", "remove it")
        if self.measure and (self.measure in ("accuracy", "kl") or not is_built_in(self.measure)):
            hint = "use `logit_difference`, `log_probability`, `probability_difference` or `loss`"
            raise Invalid(f"`{self.measure}` has no gradient that could score an edge", hint)
        return self

    def covered(self, study: Study) -> list[tuple[str, str]]:
        return [pair for pair in study.pairs_of(self) if not self._obstacle(study, *pair)]

    def asks_of(self, study: Study, task: str) -> bool:
        return any(each == task for _, each in self.covered(study))

    def splits(self, study: Study, task: str) -> bool:
        return self.part == "test" and self.asks_of(study, task)

    def condition(self, study: Study, task: str) -> str | None:
        return self.where if self.asks_of(study, task) else None

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        at = ("interventions", name)
        if not check_coverage(study, self, at, findings):
            return
        if not (study.pairs_of(self) or findings.is_damaged(("models",))):
            findings.error(at, "none of its `models` runs any of its `tasks`", at_key=True)
        for model, task in study.pairs_of(self):
            if (obstacle := self._obstacle(study, model, task)) is None:
                check_field_in(study, task, self.measure or "", (*at, "measure"), findings)
                check_in_prompt(study.tasks[task], "a circuit", at, findings)
            elif not self.covered(study) or getattr(self, obstacle[0]) is not None:
                findings.error(at, *obstacle[1:], at_key=True)

    def check_model(
        self, name: str, model: str, checkpoint: Checkpoint, checked: CheckedStudy
    ) -> None:
        if model not in dict(self.covered(checked.study)):
            return
        findings = checked.file.findings
        at = ("interventions", name)
        named = f"`{model}`, of the family {checkpoint.family},"
        hint = "keep it out with `models`, and patch its sites"
        if "query" not in checkpoint.extents:
            findings.error(
                at, f"{named} has no queries, keys and values that studyc knows", hint, at_key=True
            )
        elif "residual_mid" not in checkpoint.extents:
            findings.error(
                at,
                f"{named} normalises its residual stream, which is then no sum",
                hint,
                at_key=True,
            )
        elif checkpoint.is_encoder:
            findings.error(
                at, f"{named} is an encoder, and circuits are of causal models", hint, at_key=True
            )
        else:
            with findings.reporting(at):
                EDGES.check(graph_of(checkpoint).n_edges, f"`{model}`")

    def usual_variants(self, name: str, study: Study) -> Iterator[Variant]:
        at = ("interventions", name)
        method = "eap" if self.method == "eap_ig" else "eap_ig"
        yield Variant.of((*at, "method"), method, Choice((*at, "steps"), None))
        tasks = [task for _, task in self.covered(study)]
        measure = self._measure(study, tasks[0])
        if other := another_measure(measure, map(study.tasks.__getitem__, tasks)):
            yield Variant.of((*at, "measure"), other)

    def plan(self, name: str, planner: Planner) -> None:
        for model, task in self.covered(planner.study):
            for point in planner.points(model, task, each=True):
                if point.read_at == planner.read_at(task, point.prompt)[0]:
                    self._plan_at(name, planner, point)

    def _obstacle(self, study: Study, model: str, name: str) -> tuple[str, str, str] | None:
        """The key that would name the model or the task at fault, with a message and a hint."""
        task = study.tasks[name]
        if study.models[model].source is None:
            message = f"`{model}` is {study.models[model].noun}, and cannot be run"
            return "models", message, "keep it out with `models`"
        if self.counterfactual not in task.counterfactuals:
            hint = suggest(self.counterfactual, task.counterfactuals, "counterfactuals")
            return "tasks", f"`{name}` has no counterfactual `{self.counterfactual}`", hint
        if key := lacking_for((self._measure(study, name),), task):
            return "tasks", f"`{name}` has no `{key}`, which the `measure` needs", "add it"
        return None

    def _measure(self, study: Study, task: str) -> str:
        return self.measure or measures_of(None, study.tasks[task])[0]

    def _plan_at(self, name: str, planner: Planner, point: ReadPoint) -> None:
        study, add = planner.study, planner.draft.add
        about = {"intervention": name, **point.prompt_labels}
        weights = point.model.origin
        assert isinstance(weights, Weights)
        patching = study.thresholds_of(point.task, PatchingThresholds)
        thresholds = study.thresholds_of(point.task, CircuitThresholds)
        measure = self._measure(study, point.task)
        steps = self.steps if self.method == "eap_ig" else None
        pairing = self._pairing(name, planner, point)
        sources = planner.tokens(point, None if pairing["partnering"] else self.counterfactual)
        pairs = add(CircuitPairs, about, sources=sources, **pairing)
        measured = MeasuredPairs(pairs, planner.task_prompts(point), measure)
        running: dict[str, Any] = {"weights": weights, "measured": measured, "size": sources.size}
        search = add(ScoreEdges, about, steps=steps, of_nodes=self.level == "nodes", **running)
        running |= {"search": search, "seed": study.seed}
        checks = add(CheckEdges, about, count=patching.gradient_checks, **running)
        tried = {"checks": checks, "sizes": self.sizes, "n_random": thresholds.random_circuits}
        results = add(
            CircuitResults,
            about,
            pairs=pairs,
            search=search,
            test=add(TestCircuits, about, **tried, **running),
            measure=measure,
            tolerance=thresholds.faithful_within,
            effect_level=patching.effect_level,
            dtype=weights.dtype,
            **tried,
        )
        labels = {"counterfactual": self.counterfactual, "measure": measure, "part": self.part}
        labels |= {"method": self.method, "level": self.level}
        planner.draft.publish(results, {**about, **labels, "steps": steps})
        planner.judge(results, about)

    def _pairing(self, name: str, planner: Planner, point: ReadPoint) -> dict[str, Any]:
        dataset = planner.datasets[point.task]
        assert dataset.answer_unit is not None
        other = dataset.counterfactuals[self.counterfactual]
        usable = np.flatnonzero(other.present)
        return {
            "partnering": other.partnering if self.part == "test" else None,
            "bases": planner.tokens(point),
            "usable": np.intersect1d(usable, dataset.conditions.get(name, usable)),
            "keep": planner.keep(point),
            "held_out": planner.feeds.held_out(point, Site(0), None)
            if self.part == "test"
            else None,
            "units": dataset.answer_unit.codes,
            "most": self.examples,
            "seed": planner.study.seed,
        }

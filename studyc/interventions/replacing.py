"""Patches, ablations, and the base of a plugin's own intervention."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner, ReadPoint
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid
from studyc.spec.measures import another_measure
from studyc.spec.references import check_known
from studyc.spec.study import Study
from studyc.spec.variants import Choice, Variant
from studyc.steps.site_scores import SiteScores

from . import checks, planning
from .keys import SweepKeys
from .steps.pairs import Replacement


class SiteIntervention(SweepKeys):
    """Changes activations, and measures the effect at each site and position.

    A subclass declares its `type` and its own keys as fields, and returns an `Operator` from
    `operator`. It inherits every shared key, and gets intervals, the correction for the search,
    controls, tables, figures and a finding.
    """

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        checks.check_keys(self, name, study, findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        checks.check_sizes(self, name, checked, {})

    def check_model(
        self, name: str, model: str, checkpoint: Checkpoint, checked: CheckedStudy
    ) -> None:
        findings = checked.file.findings
        at = ("interventions", name, "into" if self.into else "path")
        is_covered = model in dict(self.covered(checked.study))
        if is_covered and checkpoint.is_encoder and self.is_confined:
            findings.error(
                at, f"`{model}` is an encoder, whose norms leave no direct path", "remove it"
            )
        for member in self.into if is_covered and isinstance(self.into, tuple) else ():
            if (member.layer or 0) >= checkpoint.n_layers:
                hint = f"its layers are 0 to {checkpoint.n_layers - 1}"
                findings.error(at, f"`{model}` has no layer {member.layer}", hint)
        checks.check_model(self, name, model, checkpoint, checked)

    def usual_variants(self, name: str, study: Study) -> Iterator[Variant]:
        tasks = [task for _, task in self.covered(study)]
        if len(measures := {self.measures(study, task) for task in tasks}) == 1:
            [(measure, *more)] = measures
            if not more and (
                other := another_measure(measure, map(study.tasks.__getitem__, tasks))
            ):
                yield Variant.of(("interventions", name, "measure"), other)

    def plan(self, name: str, planner: Planner) -> None:
        planning.plan_intervention(name, self, planner)

    def site_scores(self, name: str, planner: Planner, point: ReadPoint) -> SiteScores:
        return planning.plan_site_scores(name, self, planner, point)


class PatchIntervention(SiteIntervention):
    """Puts another run's activations into each example's run, and measures the answer."""

    type: Literal["patch"]
    """The kind of intervention."""
    counterfactual: str | None = Field(None, alias="from")
    """The task's counterfactual whose activations are put in."""
    from_model: str | None = None
    """The model whose activations are put in: on the same prompt, unless there is a `from`."""
    restore: bool = False
    """The other way round: puts the example's activations into the counterfactual's run."""

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.counterfactual is None and self.from_model is None:
            raise Invalid(
                "a patch needs `from` or `from_model`", "name a counterfactual or a model"
            )
        if self.restore and self.from_model is not None:
            hint = "name the other model in `from_model`, and this one in `models`"
            raise Invalid("`restore` has no meaning beside `from_model`", hint)
        return self

    @property
    def put_in(self) -> Replacement:
        if self.from_model is not None:
            return "model"
        return "example" if self.restore else "counterfactual"

    @property
    def source_prompts(self) -> str | None:
        return self.counterfactual

    @property
    def source_model(self) -> str | None:
        return self.from_model

    @property
    def effect_sign(self) -> int:
        return -1 if self.restore else 1

    def usual_variants(self, name: str, study: Study) -> Iterator[Variant]:
        if self.from_model is None:
            yield Variant.of(("interventions", name, "restore"), not self.restore)
        yield from super().usual_variants(name, study)

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        at = ("interventions", name, "from_model")
        if self.from_model is not None:
            check_known([self.from_model], findings.names_under(("models",)), "model", at, findings)
        if (other := study.models.get(self.from_model or "")) and other.source is None:
            findings.error(at, f"`{self.from_model}` is {other.noun}, and cannot be run")
        super().check_keys(name, study, findings)


class AblateIntervention(SiteIntervention):
    """Takes away what is particular to each example's activations, and measures the answer."""

    type: Literal["ablate"]
    """The kind of intervention."""
    counterfactual: str | None = Field(None, alias="from")
    """Takes the mean or the other example from these counterfactuals, and not the examples."""
    replacement: Literal["mean", "zero", "resample"] = Field("mean", alias="with")
    """What is put in: the kept examples' mean at that position, zero, or another example's."""

    @model_validator(mode="after")
    def _zero_needs_no_source(self) -> Self:
        if self.replacement == "zero" and self.counterfactual is not None:
            raise Invalid("`from` has no meaning beside `with: zero`", "remove it")
        return self

    @property
    def put_in(self) -> Replacement:
        return self.replacement

    @property
    def source_prompts(self) -> str | None:
        return self.counterfactual

    def usual_variants(self, name: str, study: Study) -> Iterator[Variant]:
        at = ("interventions", name)
        for other in (kind for kind in ("mean", "resample", "zero") if kind != self.replacement):
            no_source = [Choice((*at, "from"), None)] * (other == "zero")
            yield Variant.of((*at, "with"), other, *no_source)
        yield from super().usual_variants(name, study)

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        super().check_keys(name, study, findings)
        for key in (key for key in self.probes if key in study.probes):
            if refusal := study.probes[key].unsound_ablations.get(self.replacement):
                at = ("interventions", name)
                findings.error(at, f"`{key}` {refusal[0]}", refusal[1], at_key=True)

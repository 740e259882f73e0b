"""The keys of a patch and of an ablation."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, model_validator

from studyc.core.sites import Extent, Site, sites_named
from studyc.errors import suggest
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid, Section, Several, SiteText
from studyc.spec.study import Study

from . import planning
from .changing import Changing
from .steps.pairs import Source


class Member(Section):
    """One of the sites that are changed `together`."""

    layer: NonNegativeInt | Literal[-1] | None = None
    """The block. The embeddings need none."""
    site: SiteText = "residual"
    """The site in it."""

    @model_validator(mode="after")
    def _has_a_layer(self) -> Self:
        if self.layer in (None, -1) and self.site != "embeddings":
            raise Invalid(f"`{self.site}` needs a `layer`, from 0", "write `{layer: 9, site: mlp}`")
        return self


class Replacing(Changing):
    model_config = ConfigDict(serialize_by_alias=True)

    counterfactual: str | None = Field(None, alias="from")
    """The task's counterfactual whose activations are put in."""
    together: Annotated[Several[Member], Field(min_length=1)] | None = None
    """In place of `layers` and `sites`: a list of `{layer, site}` that are changed in one pass."""
    path: Literal["total", "direct"] = "total"
    """With `direct`, the change reaches the logits and no later attention or MLP."""
    method: Literal["exact", "gradient"] = "exact"
    """`gradient` estimates all effects to first order, and checks the largest exactly."""
    audit: bool = True
    """With `through`, also tries the whole site, random subspaces, and the subspace's parts."""
    by_example: bool = False
    """Also records the effect on each example, in `example_effects`."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.together and (idle := self.model_fields_set & {"layers", "sites"}):
            raise Invalid(f"`together` stands in place of `{min(idle)}`", "keep one")
        if self.together and self.method == "gradient":
            raise Invalid(
                "estimates of sites `together` do not add up", "remove `method`: it is one pass"
            )
        whole = [each for each in self.together or () if each.site == "residual"]
        if self.path == "direct" and whole and len(self.together or ()) > 1:
            hint = "name the sublayers that write to it"
            raise Invalid("`residual` holds what other sites add, which would count twice", hint)
        if self.method == "gradient":
            for name in {"accuracy", "kl"} & set(self.measure or ()):
                hint = "use `method: exact`, or another `measure`"
                raise Invalid(f"`{name}` has no useful gradient in an unchanged model", hint)
            if self.path == "direct":
                hint = "remove `method`: the direct path is cheap to compute exactly"
                raise Invalid("a gradient follows every path", hint)
        return self

    @property
    def source(self) -> Source:
        raise NotImplementedError

    @property
    def lists_examples(self) -> bool:
        return self.by_example

    def trials(
        self, layers: Sequence[int], extents: Mapping[str, Extent]
    ) -> list[tuple[Site, ...]]:
        if not self.together:
            return super().trials(layers, extents)
        named = (sites_named([each.site], [each.layer or 0], extents) for each in self.together)
        return [tuple(sorted({site for sites in named for site in sites}))]

    def obstacle(self, study: Study, model: str, name: str) -> tuple[str, str] | None:
        if found := super().obstacle(study, model, name):
            return found
        if self.counterfactual not in (None, *study.tasks[name].counterfactuals):
            return f"`{name}` has no counterfactual `{self.counterfactual}`", "tasks"
        return None

    def hint_for(self, study: Study, task: str) -> str | None:
        known = study.tasks[task].counterfactuals
        is_unknown = self.counterfactual not in (None, *known)
        return suggest(str(self.counterfactual), known, "counterfactuals") if is_unknown else None

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        names = tuple(each.site for each in self.together) if self.together else self.sites
        return names if model in dict(self.covered(study)) else ()

    def layers_changed(self, study: Study, model: str) -> tuple[int, ...]:
        within = (each.layer or 0 for each in self.together or () if each.site != "embeddings")
        return (*within, *(self.layers or ())) if self.sites_in(study, model) else ()

    def check_model(self, name: str, model: str, found: Checkpoint, checked: CheckedStudy) -> None:
        if found.is_encoder and self.path == "direct" and self.sites_in(checked.study, model):
            message = f"`{model}` is an encoder, whose norms leave no direct path"
            checked.file.findings.error(("interventions", name, "path"), message, "remove it")
        super().check_model(name, model, found, checked)

    def plan(self, name: str, planner: Planner) -> None:
        planning.plan_intervention(name, self, planner)


class PatchIntervention(Replacing):
    """Puts a counterfactual's activations into each example's run, and measures the answer."""

    type: Literal["patch"]
    """The kind of intervention."""
    counterfactual: str = Field(alias="from")
    """The task's counterfactual whose activations are put in."""
    restore: bool = False
    """The other way round: puts the example's activations into the counterfactual's run."""

    @property
    def source(self) -> Source:
        return "example" if self.restore else "counterfactual"


class AblateIntervention(Replacing):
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
    def source(self) -> Source:
        return self.replacement

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        super().check_keys(name, study, findings)
        for key in (key for key in self.through if key in study.probes):
            if refusal := study.probes[key].unsound_ablations.get(self.replacement):
                findings.error(
                    ("interventions", name), f"`{key}` {refusal[0]}", refusal[1], at_key=True
                )

"""The keys of a patch and of an ablation."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from studyc.core.sites import Extent, Site, sites_named
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner
from studyc.spec.analyses import Intervention, Scoped
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid, Section, Several, SiteText, one_or_more
from studyc.spec.measures import Measures, lacking_for, measures_of
from studyc.spec.positions import check_position
from studyc.spec.study import Study

from . import checks, planning
from .steps.pairs import Source

At = Annotated[str, AfterValidator(lambda text: text if text == "each" else check_position(text))]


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


class Replacing(Intervention, Scoped):
    model_config = ConfigDict(serialize_by_alias=True)

    counterfactual: str | None = Field(None, alias="from")
    """The task's counterfactual whose activations are put in."""
    together: Annotated[Several[Member], Field(min_length=1)] | None = None
    """In place of `layers` and `sites`: a list of `{layer, site}` that are changed in one pass."""
    at: Annotated[Several[At], Field(min_length=1), one_or_more(str)] | None = None
    """Positions, by default `read_at`. `each` tries every token alone, and `all` all at once."""
    path: Literal["total", "direct"] = "total"
    """With `direct`, the change reaches the logits and no later attention or MLP."""
    through: str | None = None
    """A probe. Only its subspace changes, which is fitted to the training part."""
    part: Literal["all", "test"] | None = None
    """Which of the kept examples to use. By default `test` with `through`, and else `all`."""
    measure: Measures | None = None
    """By default `logit_difference` where the task has a `foil`, and else `log_probability`."""
    method: Literal["exact", "gradient"] = "exact"
    """`gradient` estimates all effects to first order, and checks the largest exactly."""
    examples: PositiveInt | None = None
    """The most examples to use, drawn at random."""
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
    def is_tested(self) -> bool:
        return self.part == "test" if self.part else self.through is not None

    def trials(
        self, layers: Sequence[int], extents: Mapping[str, Extent]
    ) -> list[tuple[Site, ...]]:
        """The sites of each pass."""
        if not self.together:
            return [(site,) for site in self.sites_among(layers, extents)]
        named = (sites_named([each.site], [each.layer or 0], extents) for each in self.together)
        return [tuple(sorted({site for sites in named for site in sites}))]

    def covered(self, study: Study) -> list[tuple[str, str]]:
        """The (model, task) pairs that it can apply to."""
        return [pair for pair in study.pairs_of(self) if not self.obstacle(study, *pair)]

    def obstacle(self, study: Study, model: str, name: str) -> tuple[str, str] | None:
        """Why it cannot apply, and the key that would name the model or the task at fault."""
        task = study.tasks[name]
        if study.models[model].source is None:
            return f"`{model}` is {study.models[model].noun}, and cannot be run", "models"
        if task.examples.stream:
            return f"the {task.examples.noun} of `{name}` have no answer to measure", "tasks"
        if key := lacking_for(measures_of(self.measure, task), task):
            return f"`{name}` has no `{key}`, which the `measure` needs", "tasks"
        if self.counterfactual not in (None, *task.counterfactuals):
            return f"`{name}` has no counterfactual `{self.counterfactual}`", "tasks"
        probe = study.probes.get(self.through or "")
        reads = probe and (study.concepts_of(probe, name) or probe.asks_of(study, name))
        if probe and not (reads and (model, name) in study.pairs_of(probe)):
            return f"the probe `{self.through}` reads nothing of `{model}` on `{name}`", "tasks"
        return None

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        names = tuple(each.site for each in self.together) if self.together else self.sites
        return names if model in dict(self.covered(study)) else ()

    def layers_changed(self, study: Study, model: str) -> tuple[int, ...]:
        within = (each.layer or 0 for each in self.together or () if each.site != "embeddings")
        return (*within, *(self.layers or ())) if self.sites_in(study, model) else ()

    def asks_of(self, study: Study, task: str) -> bool:
        return any(each == task for _, each in self.covered(study))

    def splits(self, study: Study, task: str) -> bool:
        return (self.is_tested or self.through is not None) and self.asks_of(study, task)

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        checks.check_keys(self, ("interventions", name), study, findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        checks.check_sizes(self, ("interventions", name), checked, {})

    def check_model(self, name: str, model: str, found: Checkpoint, checked: CheckedStudy) -> None:
        checks.check_model(self, ("interventions", name), model, found, checked)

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

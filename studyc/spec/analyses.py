"""What a probe and an intervention are. A plugin subclasses one, with its keys as fields."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias, get_args

from pydantic import model_validator

from studyc.core.sites import Extent, Site, sites_named
from studyc.errors import UserError
from studyc.spec.concept import BINS_HINT, Concept
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid, Layers, Names, Section, Sites
from studyc.spec.variants import Variant

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from studyc.models.checkpoints import Checkpoint
    from studyc.planning.checking import CheckedStudy
    from studyc.planning.planner import Fit, Planner, ReadPoint
    from studyc.spec.study import Study
    from studyc.steps.editors import Fitted
    from studyc.steps.site_scores import SiteScores

Refusal: TypeAlias = tuple[str, str]
"""What a concept is, that a probe cannot take it; and a hint."""


class Analysis(Section):
    """Each method is given the `name` that the analysis has in the study."""

    key: ClassVar[str]
    """The value of `type`, which a subclass declares as a `Literal`."""
    type: str

    @classmethod
    def __pydantic_init_subclass__(cls) -> None:  # type: ignore[override]
        cls.key = next(iter(get_args(cls.model_fields["type"].annotation)), "")

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        """Reports what is wrong by the study file alone, other parts of which may be missing."""

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        """Reports what the examples say against it, in a study that has no other error."""

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        """The names of the sites that it reads or changes in a model, which must have them."""
        return ()

    def asks_of(self, study: Study, task: str) -> bool:
        """Whether it reads a task without any concept, as a measure of its answers does."""
        return False

    def needs_start_token(self, study: Study, model: str) -> bool:
        """Whether the model's prompts get one, where the study does not state `bos`."""
        return False

    def condition(self, study: Study, task: str) -> str | None:
        """An expression that says which of a task's examples it uses, for `Dataset.conditions`."""
        return None

    def ranks_sites(self, study: Study, model: str, task: str) -> bool:
        """Whether `site_scores` has anything there, for an intervention's `together: {top, of}`."""
        return False

    def site_scores(self, name: str, planner: Planner, point: ReadPoint) -> SiteScores:
        raise NotImplementedError

    def usual_variants(self, name: str, study: Study) -> Iterable[Variant]:
        """Other choices that a researcher might as well have made, which `--robust` tries."""
        return ()

    @property
    def effect_sign(self) -> int:
        """−1 where the same finding has effects of the other sign, as in a reversed patch."""
        return 1

    def check_model(
        self, name: str, model: str, checkpoint: Checkpoint, checked: CheckedStudy
    ) -> None:
        """Reports what a model's design says against it, once `plan` or `run` has found that."""

    def plan(self, name: str, planner: Planner) -> None:
        """Adds its steps to the plan."""
        raise NotImplementedError


class Covering(Analysis):
    """One that covers some models, on some tasks."""

    models: Names | None = None
    """The models to cover; all by default."""
    tasks: Names | None = None
    """The tasks to cover; all by default."""


class Scoped(Covering):
    """One that covers some of those models' sites."""

    layers: Layers = None
    """Which of each model's `layers` to cover; all by default."""
    sites: Sites = ("residual",)
    """What to cover in each layer, such as `mlp`, `heads` or `head:3`. Each is taken alone."""

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        return self.sites if any(each == model for each, _ in study.pairs_of(self)) else ()

    def layers_among(self, layers: Sequence[int]) -> list[int]:
        wanted = set(self.layers or layers)
        return [layer for layer in layers if layer in wanted]

    def sites_among(self, layers: Sequence[int], extents: Mapping[str, Extent]) -> list[Site]:
        return sites_named(self.sites, self.layers_among(layers), extents)


class Probe(Scoped):
    holds_out: ClassVar[bool] = False
    """Whether it is fitted to some examples and scored on others, and so needs a split."""
    reads_concepts: ClassVar[bool] = True
    """If not, `asks_of` says which tasks it reads."""
    reads_each_token: ClassVar[bool] = False
    """If not, it passes over the positions `each` and `each:FIELD`."""
    has_subspace: ClassVar[bool] = False
    """Whether `fits` gives something that an intervention can go through."""
    unsound_ablations: ClassVar[dict[str, tuple[str, str]]] = {}
    """By what `with` puts in: why an ablation through it would mislead, and a hint."""
    role_code: ClassVar[Literal["separate", "bound"] | None] = None
    """How its `RoleFeaturizer`, if it has one, holds the roles: each apart, or all in one sum."""

    concepts: Names | None = None
    """Names of concepts, or `tag:NAME`. By default, all that this type of probe can take."""

    @model_validator(mode="after")
    def _concepts_are_read(self) -> Self:
        if self.concepts is not None and not self.reads_concepts:
            raise Invalid(f"a `{self.type}` probe reads no `concepts`", "remove it")
        return self

    @property
    def n_variants(self) -> int:
        """How many times it is fitted to one concept at one site, as in a sweep."""
        return 1

    @property
    def other_tasks(self) -> tuple[str, ...]:
        """Those that it reads, and is not fitted to."""
        return ()

    @property
    def other_probes(self) -> tuple[str, ...]:
        """Those that it reads through."""
        return ()

    def asks_of(self, study: Study, task: str) -> bool:
        return not self.reads_concepts and any(each == task for _, each in self.covered(study))

    def covered(self, study: Study) -> list[tuple[str, str]]:
        """The (model, task) pairs that it can apply to, of those whose examples are a table."""
        return [
            (m, task) for m, task in study.pairs_of(self) if not study.tasks[task].examples.stream
        ]

    def applies_to(self, study: Study, model: str, task: str) -> bool:
        """Whether it has anything there for an intervention to go through."""
        has_subject = not self.reads_concepts or bool(study.concepts_of(self, task))
        return has_subject and (model, task) in self.covered(study)

    def ranks_sites(self, study: Study, model: str, task: str) -> bool:
        return self.holds_out and self.applies_to(study, model, task)

    def site_scores(self, name: str, planner: Planner, point: ReadPoint) -> SiteScores:
        return planner.validation_scores(name, point)

    def refusal(self, concept: Concept) -> Refusal | None:
        """By default, it takes a concept that gives each example one of several values."""
        if concept.roles:
            return "is structured", "a `linear` or `tpr` probe takes it"
        return ("is continuous", BINS_HINT) if concept.lacks_bins else None

    def fits(self, name: str, planner: Planner, point: ReadPoint, concept: Any) -> Iterator[Fit]:
        """What an intervention can go through, fitted to the training part.

        `concept` is a name, or None if it reads none.
        """
        return iter(())

    def numbered_features(
        self, name: str, planner: Planner, site: Site, features: tuple[int, ...]
    ) -> Fitted:
        """Some features of a dictionary, which needs no fitting."""
        raise UserError(f"the `{self.type}` probe `{name}` has no numbered features", "remove it")

    def read_out(self, weights: Mapping[str, NDArray[Any]], x: NDArray[Any]) -> NDArray[Any]:
        """For `apply`: from its exported weights, the logits (examples, roles, values)."""
        hint = "name a `linear`, `mlp` or `tpr` probe"
        raise UserError(f"a `{self.type}` probe cannot be applied to new examples", hint)


class UnstructuredProbe(Probe):
    """One that is fitted to a concept's values or numbers, and can be intervened through."""

    holds_out = has_subspace = True

    def refusal(self, concept: Concept) -> Refusal | None:
        return super().refusal(concept) if concept.roles else None


class Intervention(Analysis):
    def layers_changed(self, study: Study, model: str) -> tuple[int, ...]:
        """Those that it names, which the model must read."""
        return ()

    def splits(self, study: Study, task: str) -> bool:
        """Whether it needs a task's test part, whatever the probes do."""
        return False

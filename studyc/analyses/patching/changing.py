"""The keys that a patch, an ablation and a steering have in common."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from studyc.core.sites import Extent, Site
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.spec.analyses import Intervention, Scoped
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Names, Several, one_or_more
from studyc.spec.measures import Measures, lacking_for, measures_of
from studyc.spec.positions import check_position
from studyc.spec.study import Study

from . import checks

At = Annotated[str, AfterValidator(lambda text: text if text == "each" else check_position(text))]


class Changing(Intervention, Scoped):
    at: Annotated[Several[At], Field(min_length=1), one_or_more(str)] | None = None
    """Positions, by default `read_at`. `each` tries every token alone, and `all` all at once."""
    through: Names = ()
    """Probes, each tried alone. Only its subspace changes, which is fitted to the training part."""
    part: Literal["all", "test"] | None = None
    """Which kept examples to use. By default `test` if anything is fitted, and else `all`."""
    measure: Measures | None = None
    """By default `logit_difference` where the task has a `foil`, and else `log_probability`."""
    examples: PositiveInt | None = None
    """The most examples to use, drawn at random."""

    @property
    def is_fitted(self) -> bool:
        return bool(self.through)

    @property
    def is_tested(self) -> bool:
        return self.part == "test" if self.part else self.is_fitted

    @property
    def part_used(self) -> str:
        return "test" if self.is_tested else "all"

    @property
    def n_changes(self) -> int:
        """At each site and position."""
        return max(1, len(self.through))

    @property
    def lists_examples(self) -> bool:
        return False

    def measures(self, study: Study, task: str) -> tuple[str, ...]:
        return measures_of(self.measure, study.tasks[task])

    def concepts_for(self, study: Study, task: str, probe: str | None) -> list[str | None]:
        """Each has a subspace of its own."""
        return [*(study.concepts_of(study.probes[probe], task) if probe else ())] or [None]

    def trials(
        self, layers: Sequence[int], extents: Mapping[str, Extent]
    ) -> list[tuple[Site, ...]]:
        """The sites of each pass."""
        return [(site,) for site in self.sites_among(layers, extents)]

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
        if key := lacking_for(self.measures(study, name), task):
            return f"`{name}` has no `{key}`, which the `measure` needs", "tasks"
        for key in self.through:
            if (probe := study.probes.get(key)) and not probe.applies_to(study, model, name):
                return f"the probe `{key}` reads nothing of `{model}` on `{name}`", "tasks"
        return None

    def hint_for(self, study: Study, task: str) -> str | None:
        """A better one for an obstacle than to leave the task out."""
        return None

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        return self.sites if model in dict(self.covered(study)) else ()

    def layers_changed(self, study: Study, model: str) -> tuple[int, ...]:
        return (self.layers or ()) if self.sites_in(study, model) else ()

    def asks_of(self, study: Study, task: str) -> bool:
        return any(each == task for _, each in self.covered(study))

    def splits(self, study: Study, task: str) -> bool:
        return (self.is_tested or self.is_fitted) and self.asks_of(study, task)

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        checks.check_keys(self, ("interventions", name), study, findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        checks.check_sizes(self, ("interventions", name), checked, {})

    def check_model(self, name: str, model: str, found: Checkpoint, checked: CheckedStudy) -> None:
        checks.check_model(self, ("interventions", name), model, found, checked)

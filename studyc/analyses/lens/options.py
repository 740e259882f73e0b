"""The keys of a lens, what `check` says of them, and its steps."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from studyc.core.sites import IN_THE_STREAM
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner
from studyc.spec.analyses import Probe
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid
from studyc.spec.measures import Measures, check_measurable, measures_of
from studyc.spec.references import check_in_prompt
from studyc.spec.study import Study

from .steps import Decode


class LensProbe(Probe):
    """Sends each site through the final norm and the output layer. It learns nothing."""

    reads_concepts = False

    type: Literal["lens"]
    """The kind of probe."""
    measure: Measures | None = None
    """By default the task's, as for a patch. `kl` is from the model's own prediction."""
    top: Annotated[int, Field(ge=1, le=100)] = 5
    """How many of the likeliest tokens to record."""

    @model_validator(mode="after")
    def _reads_the_stream(self) -> Self:
        for site in set(self.sites) - set(IN_THE_STREAM):
            hint = f"use {', '.join(IN_THE_STREAM)}; `path: direct` shows what a head writes"
            raise Invalid(f"the output layer cannot read `{site}`", hint)
        return self

    def covered(self, study: Study) -> list[tuple[str, str]]:
        return [pair for pair in super().covered(study) if study.models[pair[0]].source]

    def measures(self, study: Study, task: str) -> tuple[str, ...]:
        unanswered = study.tasks[task].answer is None and not self.measure
        return ("kl",) if unanswered else measures_of(self.measure, study.tasks[task])

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        for task in {task for _, task in self.covered(study)}:
            check_measurable(self.measure, study, task, ("probes", name), findings)
            check_in_prompt(study.tasks[task], "a lens", ("probes", name), findings)

    def check_model(self, name: str, model: str, found: Checkpoint, checked: CheckedStudy) -> None:
        for task in (task for each, task in self.covered(checked.study) if each == model):
            prompts = checked.datasets[task].prompts.values()
            if found.answers_with_labels:
                message = f"`{model}` is a classifier, which predicts no tokens"
                hint = "leave it out of this probe's `models`"
                checked.file.findings.error(("probes", name), message, hint, at_key=True)
            elif found.is_encoder and any(each.mask is None for each in prompts):
                message = f"`{model}` is an encoder, and `{task}` has no `{{mask}}` to predict"
                checked.file.findings.error(("probes", name), message, "add one", at_key=True)

    def plan(self, name: str, planner: Planner) -> None:
        for model, task in self.covered(planner.study):
            unit = planner.datasets[task].answer_unit
            assert unit is not None
            for point in planner.points(model, task):
                for site in point.model.sites_of(self):
                    about = {"probe": name, **point.labels, **site.labels}
                    step = planner.draft.add(
                        Decode,
                        about,
                        **planner.model_inputs(point),
                        keep=planner.keep(point),
                        whole=planner.whole(point),
                        site=site,
                        measures=self.measures(planner.study, task),
                        top=self.top,
                        units=unit.codes,
                        size=planner.size(point, site),
                    )
                    planner.draft.publish(step, about)
                    planner.judge(step, about)

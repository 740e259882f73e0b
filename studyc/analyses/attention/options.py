"""The keys of an `attention` probe, what `check` says of them, and its steps."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from studyc.core.sites import Site, part_of
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner, ReadPoint
from studyc.spec.analyses import Probe
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid, Several, Sites, one_or_more
from studyc.spec.limits import Limit
from studyc.spec.positions import Attended, as_tokens
from studyc.spec.references import check_in_prompt, check_tokens_in
from studyc.spec.study import Study
from studyc.steps.positions import Position

from .methods.targets import RELATIVE
from .steps import AttentionRanks, MeasureAttention

SCORES = Limit(
    100_000_000,
    "examples × heads × targets of an `attention` probe on one prompt",
    "name fewer `layers` or targets, or use `sample`",
)


class AttentionProbe(Probe):
    """Each head's attention from `read_at` to some tokens. It learns nothing."""

    reads_concepts = False
    reads_each_token = True

    type: Literal["attention"]
    """The kind of probe."""
    to: Annotated[Several[Attended], Field(min_length=1, max_length=100), one_or_more(str)] = (
        RELATIVE
    )
    """Each is scored alone: a position, a field, `previous`, `duplicate` or `induction`."""
    sites: Sites = ("patterns",)
    """Every head's pattern, or some such as `pattern:3`."""

    @model_validator(mode="after")
    def _reads_patterns(self) -> Self:
        for site in (site for site in self.sites if part_of(site) != "pattern"):
            raise Invalid(f"`{site}` is no head's pattern", "write `patterns`, or `pattern:3`")
        return self

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        at = ("probes", name)
        for task in {task for _, task in self.covered(study)}:
            check_in_prompt(study.tasks[task], "an attention probe", at, findings)
            for index, target in enumerate(self.to):
                if target not in RELATIVE:
                    check_tokens_in(study, task, as_tokens(target), (*at, "to", index), findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        for model in checked.study.models:
            self.check_model(name, model, Checkpoint("", n_layers=1), checked)

    def check_model(
        self, name: str, model: str, checkpoint: Checkpoint, checked: CheckedStudy
    ) -> None:
        layers = checked.study.models[model].layers or range(checkpoint.n_layers)
        count = len(self.sites_among(layers, checkpoint.extents)) * len(self.to)
        for task in (task for each, task in self.covered(checked.study) if each == model):
            with checked.file.findings.reporting(("probes", name)):
                SCORES.check(count * len(checked.datasets[task].table.rows), f"`{name}`")

    def plan(self, name: str, planner: Planner) -> None:
        for model, task in self.covered(planner.study):
            for point in planner.points(model, task, each=True):
                step = self._step(name, planner, point)
                planner.draft.publish(step, step.about)
                planner.judge(step, step.about)

    def ranks_sites(self, study: Study, model: str, task: str) -> bool:
        return (model, task) in self.covered(study)

    def site_scores(self, name: str, planner: Planner, point: ReadPoint) -> AttentionRanks:
        first = planner.read_at(point.task, point.prompt)[0]
        step = self._step(name, planner, ReadPoint(point.model, point.task, point.prompt, first))
        return AttentionRanks(_heads(step.sites), step)

    def _step(self, name: str, planner: Planner, point: ReadPoint) -> MeasureAttention:
        dataset = planner.datasets[point.task]
        prompts = dataset.prompts[point.prompt]
        assert dataset.answer_unit is not None
        positions = {
            target: Position.parse(as_tokens(target), prompts)
            for target in self.to
            if target not in RELATIVE or target in prompts.names
        }
        sites = tuple(point.model.sites_of(self))
        return planner.draft.add(
            MeasureAttention,
            {"probe": name, **point.labels},
            weights=point.model.origin,
            tokens=planner.tokens(point),
            keep=planner.keep(point),
            position=planner.position(point).as_read(),
            targets=tuple((target, positions.get(target)) for target in self.to),
            sites=sites,
            units=dataset.answer_unit.codes,
            rows=tuple(dataset.table.rows),
            size=f"examples × heads: {len(dataset.table.rows):,} × {len(sites):,}",
        )


def _heads(patterns: Sequence[Site]) -> tuple[Site, ...]:
    return tuple(Site(site.layer, "head", site.head) for site in patterns)

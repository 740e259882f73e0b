"""The keys of a `similarity` probe, what `check` says of them, and its steps."""

from itertools import combinations_with_replacement
from typing import Annotated, Literal

from pydantic import Field

from studyc.errors import UserError
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner, ReadPoint
from studyc.spec.analyses import Probe
from studyc.spec.limits import Limit

from .steps import CompareSites, Reading

KERNELS = Limit(
    1_000_000_000,
    "sites × examples² of one model in a `similarity` probe",
    "name fewer `layers` or `sites`, or lower `examples`",
)
PAIRS = Limit(
    100_000, "pairs of sites that a `similarity` probe compares", "name fewer `layers` or `sites`"
)


class SimilarityProbe(Probe):
    """Linear CKA between every two sites, within each model and across models."""

    reads_concepts = False

    type: Literal["similarity"]
    """The kind of probe."""
    examples: Annotated[int, Field(ge=5, le=30_000)] = 1000
    """The most examples to compare on. One is drawn from each unit that both models keep."""

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        for model, task in self.covered(checked.study):
            n_sites = len(self.sites_among(checked.study.models[model].layers or [0], {}))
            with checked.file.findings.reporting(("probes", name)):
                self._check_size(name, n_sites, n_sites, len(checked.datasets[task].table.rows))

    def plan(self, name: str, planner: Planner) -> None:
        points = [p for pair in self.covered(planner.study) for p in planner.points(*pair)]
        for first, second in combinations_with_replacement(points, 2):
            if _are_alike(first, second):
                self._plan_pair(name, planner, first, second)
        if not planner.evidence and all(point.model.reachable for point in points):
            raise UserError(f"`{name}` has only one site to compare", "add a layer or a model")

    def _plan_pair(self, name: str, planner: Planner, first: ReadPoint, second: ReadPoint) -> None:
        readings = [
            tuple(
                Reading(site, planner.view(point, site, "raw"))
                for site in point.model.sites_of(self)
            )
            for point in (first, second)
        ]
        if not all(readings) or (first == second and len(readings[0]) == 1):
            return
        dataset = planner.datasets[first.task]
        assert dataset.answer_unit is not None
        self._check_size(name, len(readings[0]), len(readings[1]), dataset.answer_unit.count)
        named = second if first.read_at == "stored" else first
        about = {
            "probe": name,
            **named.labels,
            "model": first.model.label,
            "other_model": second.model.label,
        }
        step = planner.draft.add(
            CompareSites,
            about,
            readings=readings[0],
            others=None if first == second else readings[1],
            units=dataset.answer_unit.codes,
            most=self.examples,
            seed=planner.study.seed,
            size=f"sites: {len(readings[0]):,} × {len(readings[1]):,}",
        )
        planner.draft.publish(step, about)
        planner.judge(step, {**about, "qualifier": second.model.label})

    def _check_size(self, name: str, n_sites: int, n_others: int, n_examples: int) -> None:
        KERNELS.check(max(n_sites, n_others) * min(n_examples, self.examples) ** 2, f"`{name}`")
        PAIRS.check(n_sites * n_others, f"`{name}`")


def _are_alike(first: ReadPoint, second: ReadPoint) -> bool:
    """Stored activations stand beside any prompt and position."""
    is_same = (first.prompt, first.read_at) == (second.prompt, second.read_at)
    return first.task == second.task and (is_same or "stored" in (first.read_at, second.read_at))

"""The keys of a `das` probe, what `check` says of them, and its steps."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from studyc.core.sites import Site, part_of
from studyc.core.steps import Step, keyed_fields
from studyc.errors import suggest
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Fit, Planner, ReadPoint
from studyc.spec.analyses import Probe
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Sizes
from studyc.spec.limits import Limit
from studyc.spec.references import check_in_prompt
from studyc.spec.study import Study
from studyc.steps.tokenize import Tokenize

from .methods.rule import SearchRule
from .steps.evidence import Candidate, ChooseSearch, WeighSearch
from .steps.pairs import Aims, ChoosePairs
from .steps.scoring import Interchange
from .steps.training import SearchSubspace

_CONTROL_TASKS = 5
TRAINED_PAIRS = Limit(
    100_000_000,
    "pairs that a `das` probe trains on, over all sites and ranks of one prompt",
    "name fewer `layers` or `sites`, or lower `steps`",
)


class DasProbe(Probe):
    """Searches for the subspace whose patching best gives a counterfactual's answer."""

    model_config = ConfigDict(serialize_by_alias=True)
    holds_out = has_subspace = True
    reads_concepts = False

    type: Literal["das"]
    """The kind of probe."""
    counterfactual: str = Field(alias="from")
    """The task's counterfactual whose activations are put in."""
    rank: Annotated[Sizes, Field(min_length=1)] = (1,)
    """The subspace's dimensions. A list tries each."""
    aim: Literal["counterfactual", "foil"] = "counterfactual"
    """The answer to train for. `foil` serves a counterfactual that leaves the answer as it is."""
    control: bool = True
    """Also searches on control tasks, in which an arbitrary token stands for each answer."""
    steps: Annotated[int, Field(ge=1, le=100_000)] = 100
    """Of Adam. The defaults of this and the next two are CausalGym's."""
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 4
    """The pairs of each step."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    """At its peak, after a tenth of the steps."""

    @property
    def n_variants(self) -> int:
        return len(self.rank)

    def covered(self, study: Study) -> list[tuple[str, str]]:
        return [pair for pair in super().covered(study) if not self._obstacle(study, *pair)]

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        at = ("probes", name)
        covered = self.covered(study)
        for model, task in () if findings.is_damaged(("tasks",)) else study.pairs_of(self):
            if (obstacle := self._obstacle(study, model, task)) and (self.tasks or not covered):
                findings.error(at, *obstacle, at_key=True)
        for task in dict.fromkeys(task for _, task in covered):
            check_in_prompt(study.tasks[task], "a search", at, findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        for model, task in self.covered(checked.study):
            dataset = checked.datasets[task]
            other = dataset.counterfactuals[self.counterfactual]
            if self.aim == "counterfactual" and other.answers == dataset.answers:
                message = f"`{self.counterfactual}` changes no answer of `{task}`"
                hint = "train for the wrong answer with `aim: foil`, or `set` the answer too"
                checked.file.findings.error(("probes", name, "from"), message, hint)
            self.check_model(name, model, Checkpoint("", n_layers=1), checked)

    def check_model(self, name: str, model: str, found: Checkpoint, checked: CheckedStudy) -> None:
        findings = checked.file.findings
        at = ("probes", name)
        if model not in dict(self.covered(checked.study)):
            return
        if found.answers_with_labels:
            message = f"`{model}` is a classifier, which has no other tokens for DAS's control task"
            findings.error(at, message, "patch `through` a linear probe", at_key=True)
        for site in self.sites:
            if (extent := found.extents.get(part_of(site))) and max(self.rank) > extent.width:
                message = f"`{site}` has only {extent.width:,} dimensions in `{model}`"
                findings.error((*at, "rank"), message, "lower it")
        layers = checked.study.models[model].layers or range(found.n_layers)
        searches = len(self.sites_among(layers, found.extents)) * len(self.rank)
        with findings.reporting(at):
            TRAINED_PAIRS.check(searches * self.steps * self.batch_size, f"`{name}`")

    def plan(self, name: str, planner: Planner) -> None:
        for model, task in self.covered(planner.study):
            for point in planner.points(model, task):
                if not point.model.sites_of(self):
                    continue
                weighed = self._weigh(name, planner, point)
                for candidate, controls in zip(weighed.candidates, weighed.controls, strict=True):
                    labels = {"rank": candidate.rank, "counterfactual": self.counterfactual}
                    # The first control task is run everywhere, and the table has only that one.
                    for score in (candidate.score, *controls[:1]):
                        is_control = score is not candidate.score
                        planner.draft.publish(
                            score, {**score.about, **labels, "control": is_control}
                        )
                planner.judge(weighed, point.labels)

    def fits(self, name: str, planner: Planner, point: ReadPoint, concept: Any) -> Iterator[Fit]:
        aims = self._aims(name, planner, point, control=0)
        has_sites = bool(point.model.sites_of(self))
        support = cache(partial(self._weigh, name, planner, point)) if has_sites else None
        for rank in self.rank:
            variant = {"rank": rank} if self.rank[1:] else {}
            search = partial(self._search, name, planner, point, aims, rank)
            yield Fit(variant, search, support=support)

    def _weigh(self, name: str, planner: Planner, point: ReadPoint) -> WeighSearch:
        aims = cache(partial(self._aims, name, planner, point))
        about = {"probe": name, **point.labels}
        add = planner.draft.add

        def score(control: int, rank: int, site: Site, only: ChooseSearch | None = None) -> Step:
            search = self._search(name, planner, point, aims(control), rank, site, only)
            fields = {"weights": search.weights, "aims": search.aims, "sources": search.sources}
            return add(Interchange, search.about, **fields, site=site, search=search)

        places = list(product(self.rank, point.model.sites_of(self)))
        candidates = tuple(Candidate(site, rank, score(0, rank, site)) for rank, site in places)
        choice = add(ChooseSearch, about, candidates=candidates)
        numbers = range(1, 1 + _CONTROL_TASKS * self.control)
        controls = tuple(
            tuple(score(number, *place, choice if number > 1 else None) for number in numbers)
            for place in places
        )
        fields = {"candidates": candidates, "controls": controls, "choice": choice}
        return add(WeighSearch, about, pairs=aims(0).pairs, **fields)

    def _obstacle(self, study: Study, model: str, name: str) -> tuple[str, str] | None:
        task = study.tasks[name]
        hint = "mend that, or keep it out with `models` or `tasks`"
        if study.models[model].source is None:
            return f"`{model}` is {study.models[model].noun}, and cannot be run", hint
        if self.counterfactual not in task.counterfactuals:
            message = f"`{name}` has no counterfactual `{self.counterfactual}`"
            return message, suggest(self.counterfactual, task.counterfactuals, "counterfactuals")
        key = "foil" if self.aim == "foil" else "answer"
        return (f"`{name}` has no `{key}`", hint) if getattr(task, key) is None else None

    def _aims(self, name: str, planner: Planner, point: ReadPoint, control: int) -> Aims:
        prompts = planner.task_prompts(point)
        aimed = None
        other = planner.datasets[point.task].counterfactuals[self.counterfactual]
        if self.aim == "counterfactual":  # its answers, as they would follow the example's prompt
            about = {**point.prompt_labels, "answers": f"answers of {self.counterfactual}"}
            fields = keyed_fields(prompts.tokens) | {"answers": other.answers, "foils": None}
            aimed = planner.draft.add(Tokenize, about, **fields)
        pairs = planner.draft.add(
            ChoosePairs,
            {"probe": name, **point.labels},
            prompts=prompts,
            aimed=aimed,
            sources=planner.tokens(point, self.counterfactual),
            present=np.flatnonzero(other.present),
            keep=planner.keep(point),
            split=planner.split(point, Site(0)),
            held_out=planner.feeds.held_out(point, Site(0), None),
        )
        return Aims(pairs, prompts, aimed, control, planner.study.seed)

    def _search(
        self,
        name: str,
        planner: Planner,
        point: ReadPoint,
        aims: Aims,
        rank: int,
        site: Site,
        only: ChooseSearch | None = None,
    ) -> SearchSubspace:
        about = {"probe": name, **point.labels, **site.labels, "rank": f"rank {rank}"}
        return planner.draft.add(
            SearchSubspace,
            about | ({"control": f"control {aims.control}"} if aims.control else {}),
            weights=point.model.origin,
            aims=aims,
            sources=planner.counterfactual_activations(point, site, self.counterfactual),
            site=site,
            rank=rank,
            only=only,
            rule=SearchRule(self.steps, self.batch_size, self.learning_rate),
            size=f"steps × pairs: {self.steps:,} × {self.batch_size:,}",
        )

"""What an analysis plans with: the steps that lead up to activations, made on demand."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

from studyc.core.plan import Draft, Labels
from studyc.core.sites import Site
from studyc.core.steps import Step
from studyc.data.grouping import Grouping
from studyc.data.targets import Structure
from studyc.models.chat import Chat
from studyc.models.checkpoints import Weights
from studyc.planning.checking import CheckedStudy
from studyc.planning.feeds import Feeds
from studyc.planning.models import ResolvedModel
from studyc.planning.outputs import Outputs
from studyc.spec.analyses import Probe
from studyc.spec.fields import Setting
from studyc.spec.positions import is_each
from studyc.steps.capture import Capture, Grade
from studyc.steps.concept import StoreConcept, StoreUnits
from studyc.steps.contrast import Contrast
from studyc.steps.documents import Documents
from studyc.steps.editors import Fitted
from studyc.steps.judging import EvidenceSource
from studyc.steps.outputs import OutcomeConcept, ScoreOutputs
from studyc.steps.positions import Position
from studyc.steps.recurrence import Recurrence, Support
from studyc.steps.selection import Keep, Select
from studyc.steps.site_scores import ValidationScores
from studyc.steps.splits import DrawSplit, Identities
from studyc.steps.stored import Import
from studyc.steps.synthetic import Synthesize
from studyc.steps.task_prompts import TaskPrompts
from studyc.steps.text_baseline import ModelTexts, StoredTexts, TextBaseline, Texts
from studyc.steps.tokenize import Noise, Tokenize
from studyc.steps.unembedding import Unembedding
from studyc.steps.views import CellData, View

_ANSWERS = "(the answer)"


@dataclass(frozen=True)
class ReadPoint:
    """A position in one prompt of a task, as one model reads it."""

    model: ResolvedModel
    task: str
    prompt: str
    read_at: str

    @property
    def prompt_labels(self) -> Labels:
        return {"model": self.model.label, "task": self.task, "prompt": self.prompt}

    @property
    def labels(self) -> Labels:
        return {**self.prompt_labels, "read_at": self.read_at}

    def cell_labels(self, site: Site, probe: str, concept: str, setting: Setting = "raw") -> Labels:
        return {
            **self.labels,
            **site.labels,
            "setting": setting,
            "probe": probe,
            "concept": concept,
        }


@dataclass(frozen=True)
class Cell:
    """One concept at one site and read point, under one probe: what gets a verdict or a score."""

    number: int
    labels: Labels
    point: ReadPoint
    site: Site
    concept: str

    @property
    def numbered(self) -> Labels:
        """Its labels with its number, for `Planner.judge`."""
        return {**self.labels, "cell": self.number}


@dataclass(frozen=True)
class Fit:
    """A probe of one concept at one read point, which can be fitted at any site."""

    variant: Mapping[str, int]
    """The columns that name its place in a sweep."""
    at: Callable[[Site], Fitted]
    sites: Collection[Site] | None = None
    """The only ones at which it exists, if it is loaded and not fitted."""
    support: Callable[[], Support] | None = None
    """Plans the probe's own test of its subspace, if it has no concept that could recur."""

    def covers(self, sites: Iterable[Site]) -> bool:
        return self.sites is None or all(site in self.sites for site in sites)


def variant_label(variant: Mapping[str, int]) -> Labels:
    return {"widths": " × ".join(map(str, variant.values()))} if variant else {}


class Planner:
    def __init__(
        self,
        checked: CheckedStudy,
        models: list[ResolvedModel],
        variant: str = "",
        as_written: Mapping[str, Step] | None = None,
    ) -> None:
        self.as_written = as_written or {}
        """In a variant: by analysis, the step that has the findings of the study as written."""
        self.study = checked.study
        self.datasets = checked.datasets
        self.streams = checked.streams
        self.models = models
        self.draft = Draft(variant)
        self.view = cache(self._view)  # cells share a view by identity
        self.feeds = Feeds(self)
        self.outputs = Outputs(self)
        self.grouping = cache(self._grouping)
        self.evidence: list[EvidenceSource] = []
        """Of the probe or intervention that is being planned."""
        self.evidence_of: dict[str, tuple[EvidenceSource, ...]] = {}
        """Of each that has been planned."""

    def judge(self, step: Step, labels: Labels) -> None:
        """Has the `evidence_table` of a step judged, for the table `findings`.

        `labels` name its subject and its place, as those of a cell do.
        """
        self.evidence.append(EvidenceSource(step, labels))

    def validation_scores(self, probe: str, point: ReadPoint) -> ValidationScores:
        """Of a probe that has been planned, at the sites that it covers."""
        sources = tuple(
            source
            for source in self.evidence_of[probe]
            if all(source.labels.get(key) == value for key, value in point.prompt_labels.items())
        )
        return ValidationScores(tuple(point.model.sites_of(self.study.probes[probe])), sources)

    def points(self, model: str, task: str, *, each: bool = False) -> Iterator[ReadPoint]:
        """Only with `each` are those among them that read every token."""
        spec = self.study.tasks[task]
        for resolved in (resolved for resolved in self.models if resolved.name == model):
            if task in self.streams:
                yield ReadPoint(resolved, task, "default", "all")
            elif not isinstance(resolved.origin, Weights):
                yield ReadPoint(resolved, task, "default", "stored")
            else:
                yield from (
                    ReadPoint(resolved, task, prompt, at)
                    for prompt in spec.templates
                    for at in self.read_at(task, prompt)
                    if each or not is_each(at)
                )

    def targets(self, probe: Probe) -> Iterator[tuple[ReadPoint, str]]:
        """Each read point and concept that a probe covers."""
        for model, task in self.study.pairs_of(probe):
            points = self.points(model, task, each=probe.reads_each_token)
            yield from product(points, self.study.concepts_of(probe, task))

    def cells(self, name: str, probe: Probe) -> Iterator[Cell]:
        """Adds a probe's rows to the table `cells`."""
        for point, concept in self.targets(probe):
            for site in point.model.sites_of(probe):
                labels = point.cell_labels(site, name, concept)
                yield Cell(self.draft.number("cells", "cell", labels), labels, point, site, concept)

    def cell_data(
        self, point: ReadPoint, site: Site, concept: str, floor: int = 1, setting: Setting = "raw"
    ) -> CellData:
        """The kept activations and their values, but for values with under `floor` examples."""
        return CellData(self.view(point, site, setting), self.concept(point, concept), floor)

    def structure(self, task: str, concept: str, *, binned: bool = False) -> Structure:
        if task in self.streams:
            return self.streams[task].structure
        return self.datasets[task].target(concept, binned=binned).structure

    def concept(self, point: ReadPoint, name: str) -> StoreConcept:
        task = point.task
        coding = self.datasets[task].concepts[name]
        if name in self.datasets[task].outcomes:
            outcome = self.outputs.outcome(point, name, coding.codes)
            about = {**point.prompt_labels, "concept": name}
            return self.draft.add(OutcomeConcept, about, coding=coding, outcome=outcome)
        options = {"coding": coding, "size": f"{len(coding.codes):,} examples"}
        return self.draft.share(StoreConcept, {"task": task, "concept": name}, lambda: options)

    def size(self, point: ReadPoint, site: Site) -> str:
        width = point.model.width_at(site.name)
        if point.task in self.streams:
            count = sum(self.streams[point.task].sizes.values())
            return f"{count:,} {self.study.tasks[point.task].examples.noun}"
        return f"{len(self.datasets[point.task].table.rows):,} × {f'{width:,}' if width else '?'}"

    def model_inputs(self, point: ReadPoint) -> dict[str, Any]:
        """The fields of a step that runs the model at a point."""
        return {"weights": point.model.origin, **self._position_inputs(point)}

    def whole(self, point: ReadPoint) -> bool:
        task = self.study.tasks[point.task]
        return task.answer is not None and task.match == "whole"

    def task_prompts(self, point: ReadPoint) -> TaskPrompts:
        """For a step that changes the activations at a point, and measures the answers."""
        dataset = self.datasets[point.task]
        assert dataset.answer_unit is not None
        return TaskPrompts(
            **self._position_inputs(point),
            whole=self.whole(point),
            units=dataset.answer_unit.codes,
            fields=tuple(dataset.prompts[point.prompt].names),
        )

    def recurrence(self, point: ReadPoint, site: Site, concept: str) -> Recurrence:
        spec = self.study.tasks[point.task].concepts[concept]
        return self.draft.add(
            Recurrence,
            {**point.labels, **site.labels, "concept": concept},
            train=self.feeds.of_parts(point, site, concept, False, "train"),
            held_out=self.feeds.held_out(point, site, concept),
            periods=spec.periods if spec.kind == "continuous" else (),
            size=self.size(point, site),
        )

    def texts(self, point: ReadPoint) -> Texts | None:
        """None for a stream, or for stored activations whose task has no prompt."""
        dataset = self.datasets.get(point.task)
        origin = point.model.origin
        if dataset is None or not dataset.prompts:
            return None
        if isinstance(origin, Weights):
            return ModelTexts(self.identities(point), origin.checkpoint)
        return StoredTexts(next(iter(dataset.prompts.values())).texts)

    def text_baseline(
        self,
        point: ReadPoint,
        site: Site,
        concept: str,
        *,
        binned: bool = False,
        tested: ReadPoint | None = None,
    ) -> TextBaseline | None:
        """It predicts the test part, or all of another task that is `tested`."""
        texts, test_texts = self.texts(point), self.texts(tested or point)
        if texts is None or test_texts is None:
            return None
        train = self.feeds.examples(point, site, concept, binned, "train")
        test = self.feeds.examples(point, site, concept, binned, "test")
        about = {**train.parts.split.about, "concept": concept}
        if tested is not None:
            test = self.feeds.whole_task(tested, site, concept, binned)
            about["test_task"] = tested.task
        return self.draft.add(
            TextBaseline,
            about | ({"form": "binned"} if binned else {}),
            texts=texts,
            test_texts=test_texts,
            train=train,
            test=test,
            seed=self.study.seed,
            size=self._count(point),
        )

    def identities(self, point: ReadPoint) -> Identities:
        return Identities(**self._reading_inputs(point))

    def documents(self, point: ReadPoint) -> Documents:
        """For a step that reads every token at a point."""
        assert isinstance(point.model.origin, Weights)
        position = self.position(point).as_read()
        return Documents(point.model.origin, self._tokens_read(point), position)

    def units(self, task: str, concept: str | None) -> StoreUnits | None:
        """Without a concept, those of the answers."""
        dataset = self.datasets[task]
        unit = dataset.answer_unit if concept is None else dataset.units[concept]
        if unit is None or unit.column is None:
            return None
        options = {"codes": unit.codes, "size": f"{len(unit.codes):,} examples"}
        return self.draft.share(StoreUnits, {"task": task, "unit": unit.column}, lambda: options)

    def split(self, point: ReadPoint, site: Site, concept: str | None = None) -> DrawSplit:
        """The task's, unless the unit of the concept, or else of the answer, calls for its own."""
        grouping = self.grouping(point.task, concept)
        if not isinstance(grouping, Grouping):
            return self._split(point, site, self.datasets[point.task].grouping, None)
        return self._split(point, site, grouping, concept or _ANSWERS)

    def _split(
        self, point: ReadPoint, site: Site, grouping: Grouping, concept: str | None
    ) -> DrawSplit:
        dataset = self.datasets[point.task]
        spec = self.study.tasks[point.task].split
        has_tokens = isinstance(point.model.origin, Weights)
        about = {**point.labels} | ({} if has_tokens else site.labels)
        about |= {"concept": concept} if concept else {}
        return self.draft.share(
            DrawSplit,
            about,
            lambda: {
                "source": self.identities(point) if has_tokens else self._stored(point, site),
                "rows": tuple(dataset.table.rows),
                "groups": grouping.groups,
                "strata": grouping.strata,
                "given": grouping.given,
                "table": "concept_splits" if concept else "splits",
                "validation": spec.validation,
                "test": spec.test,
                "all_tested": not self.study.trains_on(point.task),
                "seed": self.study.seed,
                "size": self._count(point),
            },
        )

    def _grouping(self, task: str, concept: str | None) -> Grouping | str | None:
        return self.datasets[task].grouping_of(concept, self.study.tasks[task])

    def _listed_split(self, point: ReadPoint) -> DrawSplit | None:
        """The split that the table of examples shows: that of the first position or layer."""
        probes = [p for p in self.study.probes.values() if p.holds_out]
        needs = [(point.model.name, point.task) in probe.covered(self.study) for probe in probes]
        needs += [each.splits(self.study, point.task) for each in self.study.interventions.values()]
        if not any(needs):
            return None
        first = next(self.points(point.model.name, point.task, each=True)).read_at
        site = Site(point.model.layers[0])
        grouping = self.datasets[point.task].grouping
        return self._split(replace(point, read_at=first), site, grouping, None)

    def activations(self, point: ReadPoint, site: Site) -> Step:
        """Of every example, kept or not."""
        if not isinstance(point.model.origin, Weights):
            return self._stored(point, site)
        where: dict[str, Any] = {
            "position": self.position(point).as_read(),
            "site": site,
            "size": self.size(point, site),
        }
        about = {**point.labels, **site.labels}
        where["tokens"] = self._tokens_read(point)
        return self.draft.share(Capture, about, lambda: self._forward_inputs(point) | where)

    def counterfactual_activations(self, point: ReadPoint, site: Site, name: str) -> Capture:
        inputs = self._forward_inputs(point) | {"tokens": self.tokens(point, name)}
        position = self.position(point).as_read()
        where = {"position": position, "site": site, "size": self.size(point, site)}
        about = {**point.labels, **site.labels, "counterfactual": name}
        return self.draft.add(Capture, about, **inputs, **where)

    def position(self, point: ReadPoint) -> Position:
        return Position.parse(point.read_at, self.datasets[point.task].prompts[point.prompt])

    def _stored(self, point: ReadPoint, site: Site) -> Step:
        origin = point.model.origin
        dataset = self.datasets[point.task]
        about = {**point.labels, **site.labels}
        size = {"size": self.size(point, site)}
        if (synthetic := self.study.models[point.model.name].synthetic) is not None:
            target = dataset.target(synthetic.concept, binned=True)
            return self.draft.share(
                Synthesize, about, lambda: {"code": origin, "target": target} | size
            )
        file = point.model.files[point.task]
        return self.draft.share(
            Import,
            about,
            lambda: {"file": file, "layer": site.layer, "rows": tuple(dataset.table.rows)} | size,
        )

    def selection(self, point: ReadPoint, site: Site) -> Step:
        """The step that says which examples are kept. Only stored activations need the site."""
        size = {"size": self._count(point)}
        if not isinstance(point.model.origin, Weights):
            options: dict[str, Any] = {"table": self.datasets[point.task].stored, **size}
            options["split"] = self._listed_split(point)
            self.draft.share(Keep, point.prompt_labels, options.copy)
            return self._stored(point, site)
        return self.draft.share(
            Select,
            point.labels,
            lambda: {"keep": self.keep(point), **size, **self._reading_inputs(point)},
        )

    def _view(self, point: ReadPoint, site: Site, setting: Setting) -> View:
        selection = self.selection(point, site)
        if not isinstance(point.model.origin, Weights):
            return View(selection, selection, setting)
        capture = self.activations(point, site)
        if setting != "answer":
            return View(capture, selection, setting)
        unembedding = self.draft.share(
            Unembedding,
            point.labels,
            lambda: self.model_inputs(point) | {"size": self._count(point)},
        )
        return View(capture, selection, setting, unembedding)

    def tokens(self, point: ReadPoint, counterfactual: str | None = None) -> Tokenize:
        """Of the examples, or of their counterfactuals with the examples' own answers."""
        resolved = point.model
        dataset = self.datasets[point.task]
        assert isinstance(resolved.origin, Weights)
        task = self.study.tasks[point.task]
        source = dataset if counterfactual is None else dataset.counterfactuals[counterfactual]
        is_open = task.answer is not None or task.generate is not None
        random = task.examples.random_tokens
        options: dict[str, Any] = {
            "random_tokens": random and (random.length, self.study.seed),
            "checkpoint": resolved.origin.checkpoint,
            "prompts": source.prompts[point.prompt],
            "answers": dataset.answers,
            "foils": dataset.foils,
            "exact": task.spelling == "exact",
            "chat": Chat(task.system, task.chat_options, is_open) if task.is_chat else None,
            "n_generated": task.generate.tokens if task.generate else 0,
            "bos": self._bos(resolved),
            "too_long": task.too_long,
            "rows": dataset.table.rows,
            "size": self._count(point),
        }
        if counterfactual is None:
            return self.draft.share(Tokenize, point.prompt_labels, lambda: options)
        if (other := task.counterfactuals[counterfactual]).noise is not None:
            position = self.position(replace(point, read_at=other.at))
            options["noise"] = Noise(other.noise, position, self.study.seed)
        about = {**point.prompt_labels, "counterfactual": counterfactual}
        return self.draft.add(Tokenize, about, **options)

    def read_at(self, task: str, prompt: str) -> tuple[str, ...]:
        """By default, an encoder is read where it answers: at its mask, or at its first token."""
        spec = self.study.tasks[task]
        dataset = self.datasets.get(task)
        has_mask = dataset is not None and dataset.prompts[prompt].mask is not None
        is_stated = "read_at" in spec.model_fields_set
        models = [each for each in self.models if each.name in self.study.models_of(task)]
        if not is_stated and spec.answer is not None and all(each.is_classifier for each in models):
            return ("token:0",)
        return ("field:mask",) if has_mask and not is_stated else spec.read_at

    def correctness(self, point: ReadPoint) -> Grade | ScoreOutputs | None:
        """The step whose `_grades` say which examples are answered correctly."""
        return self.outputs.scored(point) or self.grade(point)

    def grade(self, point: ReadPoint) -> Grade | None:
        if self.study.tasks[point.task].answer is None:
            return None
        size = {"size": self._count(point)}
        kind = Contrast if self.study.tasks[point.task].has_foils else Grade
        return self.draft.share(
            kind, point.prompt_labels, lambda: self._forward_inputs(point) | size
        )

    def keep(self, point: ReadPoint) -> Keep:
        task = self.study.tasks[point.task]
        dataset = self.datasets[point.task]
        everywhere = [
            ReadPoint(resolved, point.task, point.prompt, point.read_at)
            for resolved in self.models
            if resolved.name in self.study.models_of(point.task)
        ]
        is_untrained = self.study.models[point.model.name].untrained  # it is right only by chance
        reads_outcomes = bool(dataset.outcomes)  # which `keep` would select on
        keep = task.keep or (
            "all" if task.answer is None or is_untrained or reads_outcomes else "correct"
        )
        graded = {"all": [], "correct": [point], "correct_in_all": everywhere}[keep]
        at_mask = point.model.is_encoder and task.answer is not None  # which holds one token
        single = everywhere if task.single_token else [point] * at_mask
        skipping = (None, *dataset.counterfactuals) if task.too_long == "skip" else ()
        return self.draft.share(
            Keep,
            point.prompt_labels,
            lambda: {
                "table": dataset.stored,
                "texts": dataset.prompts[point.prompt].texts,
                "answers": dataset.answers,
                "foils": dataset.foils,
                "grade": self.correctness(point),
                "correct_in": tuple(map(self.correctness, graded)),
                "single_token_in": tuple(map(self.tokens, single)),
                "fitting_in": tuple(self.tokens(point, name) for name in skipping),
                "split": self._listed_split(point),
                "size": self._count(point),
            },
        )

    def may_drop(self, point: ReadPoint) -> bool:
        """Whether `keep` selects examples by the model's answers."""
        return isinstance(point.model.origin, Weights) and bool(self.keep(point).correct_in)

    def _bos(self, model: ResolvedModel) -> bool | None:
        stated = self.study.models[model.name].bos
        analyses = self.study.analyses
        if stated is not None or not model.reachable:
            return stated
        return any(each.needs_start_token(self.study, model.name) for _, each in analyses) or None

    def _forward_inputs(self, point: ReadPoint) -> dict[str, Any]:
        weights = point.model.origin
        return {"weights": weights, "tokens": self.tokens(point), "whole": self.whole(point)}

    def _position_inputs(self, point: ReadPoint) -> dict[str, Any]:
        is_in_output = self.study.tasks[point.task].is_in_output(point.read_at)
        grade = None if is_in_output else self.grade(point)
        return {
            "tokens": self._tokens_read(point),
            "grade": grade,
            "position": self.position(point),
        }

    def _reading_inputs(self, point: ReadPoint) -> dict[str, Any]:
        return self._position_inputs(point) | {"position": self.position(point).as_read()}

    def _tokens_read(self, point: ReadPoint) -> Tokenize:
        is_in_output = self.study.tasks[point.task].is_in_output(point.read_at)
        return self.outputs.continued(point) if is_in_output else self.tokens(point)

    def _count(self, point: ReadPoint) -> str:
        return f"{len(self.datasets[point.task].table.rows):,} examples"

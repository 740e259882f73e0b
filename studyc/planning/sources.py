"""The steps that lead up to a layer's activations, which every type of probe starts from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from studyc.models.chat import Chat
from studyc.models.checkpoints import Weights
from studyc.planning.checking import CheckedStudy
from studyc.planning.plan import Draft, Labels
from studyc.planning.subjects import Subject
from studyc.spec.probes import CentroidProbe, Setting
from studyc.steps.base import Step
from studyc.steps.capture import Capture, Grade
from studyc.steps.concept import Concept
from studyc.steps.selection import Keep, Select
from studyc.steps.splits import Prefixes, Split
from studyc.steps.stored import Import
from studyc.steps.strict.data import Units
from studyc.steps.synthetic import Synthesize
from studyc.steps.tokenize import Site, Tokenize
from studyc.steps.unembedding import Unembedding
from studyc.steps.views import View
from studyc.tasks.grouping import Grouping


@dataclass(frozen=True)
class Place:
    """A position in a model's reading of one prompt."""

    subject: Subject
    task: str
    prompt: str
    read_at: str

    @property
    def prompt_labels(self) -> Labels:
        return {"model": self.subject.label, "task": self.task, "prompt": self.prompt}

    @property
    def labels(self) -> Labels:
        return {**self.prompt_labels, "read_at": self.read_at}


class Sources:
    def __init__(self, checked: CheckedStudy, subjects: list[Subject], draft: Draft) -> None:
        self.study = checked.study
        self.datasets = checked.datasets
        self.games = checked.games
        self.subjects = subjects
        self.draft = draft
        self.view = cache(self._view)  # cells share a view by identity
        self.grouping = cache(self._grouping)

    def places(self, model: str, task: str) -> Iterator[Place]:
        spec = self.study.tasks[task]
        for subject in (subject for subject in self.subjects if subject.model == model):
            if task in self.games:
                yield Place(subject, task, "default", "all")
            elif not isinstance(subject.origin, Weights):
                yield Place(subject, task, "default", "stored")
            else:
                yield from (Place(subject, task, p, at) for p in spec.prompt for at in spec.read_at)

    def concept(self, task: str, name: str) -> Concept:
        coding = self.datasets[task].concepts[name]
        options = {"coding": coding, "size": f"{len(coding.codes):,} examples"}
        return self.draft.add(Concept, {"task": task, "concept": name}, lambda: options)

    def size(self, place: Place) -> str:
        width = place.subject.width
        if place.task in self.games:
            return f"{sum(self.games[place.task].sizes.values()):,} games"
        return f"{len(self.datasets[place.task].table.rows):,} × {f'{width:,}' if width else '?'}"

    def model_inputs(self, place: Place) -> dict[str, Any]:
        """The fields of a step that runs the model at a place."""
        return {"weights": place.subject.origin, **self._site_inputs(place)}

    def whole(self, place: Place) -> bool:
        task = self.study.tasks[place.task]
        return task.answer is not None and task.match == "whole"

    def prefixes(self, place: Place) -> Prefixes:
        return Prefixes(**self._site_inputs(place))

    def units(self, task: str, concept: str) -> Units | None:
        unit = self.datasets[task].units[concept]
        if unit.column is None:
            return None
        options = {"codes": unit.codes, "size": f"{len(unit.codes):,} examples"}
        return self.draft.add(Units, {"task": task, "unit": unit.column}, lambda: options)

    def split(self, place: Place, layer: int, concept: str | None = None) -> Split:
        """The task's, unless the concept's unit calls for one of its own."""
        dataset, spec = self.datasets[place.task], self.study.tasks[place.task].split
        has_tokens = isinstance(place.subject.origin, Weights)
        about = {**place.labels} | ({} if has_tokens else {"layer": layer})
        grouping, table = dataset.grouping, "splits"
        if concept is not None and isinstance(own := self.grouping(place.task, concept), Grouping):
            grouping, table, about = own, "concept_splits", about | {"concept": concept}
        return self.draft.add(
            Split,
            about,
            lambda: {
                "source": self.prefixes(place) if has_tokens else self._stored(place, layer),
                "rows": tuple(dataset.table.rows),
                "groups": grouping.groups,
                "strata": grouping.strata,
                "table": table,
                "validation": spec.validation,
                "test": spec.test,
                "all_tested": not self.study.trains_on(place.task),
                "seed": self.study.seed,
                "size": self._count(place),
            },
        )

    def _grouping(self, task: str, concept: str) -> Grouping | str | None:
        return self.datasets[task].grouping_of(concept, self.study.tasks[task])

    def _listed_split(self, place: Place) -> Split | None:
        """The split that the table of examples shows: that of the first position or layer."""
        probes = [p for p in self.study.probes.values() if not isinstance(p, CentroidProbe)]
        if not any((place.subject.model, place.task) in self.study.pairs_of(p) for p in probes):
            return None
        first = next(self.places(place.subject.model, place.task)).read_at
        return self.split(replace(place, read_at=first), place.subject.layers[0])

    def _stored(self, place: Place, layer: int) -> Step:
        origin, dataset = place.subject.origin, self.datasets[place.task]
        about, size = {**place.labels, "layer": layer}, {"size": self.size(place)}
        if (synthetic := self.study.models[place.subject.model].synthetic) is not None:
            target = dataset.target(synthetic.concept, binned=True)
            return self.draft.add(
                Synthesize, about, lambda: {"code": origin, "target": target} | size
            )
        return self.draft.add(
            Import,
            about,
            lambda: {"file": origin, "layer": layer, "rows": tuple(dataset.table.rows)} | size,
        )

    def _view(self, place: Place, layer: int, setting: Setting) -> View:
        about = {**place.labels, "layer": layer}
        if not isinstance(place.subject.origin, Weights):
            table = self.datasets[place.task].stored
            options = {
                "table": table,
                "split": self._listed_split(place),
                "size": self._count(place),
            }
            self.draft.add(Keep, place.prompt_labels, options.copy)
            return View(stored := self._stored(place, layer), stored, setting)

        selection = self.draft.add(
            Select,
            place.labels,
            lambda: {
                "keep": self._keep(place),
                "size": self._count(place),
                **self._site_inputs(place),
            },
        )
        site = {"site": selection.site, "layer": layer, "size": self.size(place)}
        capture = self.draft.add(Capture, about, lambda: self._forward_inputs(place) | site)
        if setting != "answer":
            return View(capture, selection, setting)
        unembedding = self.draft.add(
            Unembedding,
            place.labels,
            lambda: self.model_inputs(place) | {"size": self._count(place)},
        )
        return View(capture, selection, setting, unembedding)

    def _tokens(self, place: Place) -> Tokenize:
        subject, dataset = place.subject, self.datasets[place.task]
        assert isinstance(subject.origin, Weights)
        task = self.study.tasks[place.task]
        options = {
            "checkpoint": subject.origin.checkpoint,
            "prompts": dataset.prompts[place.prompt],
            "answers": dataset.answers,
            "exact": task.spelling == "exact",
            "chat": Chat(task.system, task.chat_options) if task.chat else None,
            "bos": self.study.models[subject.model].bos,
            "size": self._count(place),
        }
        return self.draft.add(Tokenize, place.prompt_labels, lambda: options)

    def _grade(self, place: Place) -> Grade | None:
        if self.study.tasks[place.task].answer is None:
            return None
        size = {"size": self._count(place)}
        return self.draft.add(
            Grade, place.prompt_labels, lambda: self._forward_inputs(place) | size
        )

    def _keep(self, place: Place) -> Keep:
        task, dataset = self.study.tasks[place.task], self.datasets[place.task]
        everywhere = [
            Place(subject, place.task, place.prompt, place.read_at)
            for subject in self.subjects
            if subject.model in self.study.models_of(place.task)
        ]
        keep = task.keep or ("all" if task.answer is None else "correct")
        graded = {"all": [], "correct": [place], "correct_in_all": everywhere}[keep]
        return self.draft.add(
            Keep,
            place.prompt_labels,
            lambda: {
                "table": dataset.stored,
                "texts": dataset.prompts[place.prompt].texts,
                "answers": dataset.answers,
                "grade": self._grade(place),
                "correct_in": tuple(map(self._grade, graded)),
                "single_token_in": tuple(
                    map(self._tokens, everywhere if task.single_token else ())
                ),
                "split": self._listed_split(place),
                "size": self._count(place),
            },
        )

    def _forward_inputs(self, place: Place) -> dict[str, Any]:
        weights = place.subject.origin
        return {"weights": weights, "tokens": self._tokens(place), "whole": self.whole(place)}

    def _site_inputs(self, place: Place) -> dict[str, Any]:
        tokens = self._tokens(place)
        return {
            "tokens": tokens,
            "grade": self._grade(place),
            "site": Site.parse(place.read_at, tokens),
        }

    def _count(self, place: Place) -> str:
        return f"{len(self.datasets[place.task].table.rows):,} examples"

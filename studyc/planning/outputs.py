"""The steps of a task that generates text, and of concepts that read what the model did."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from studyc.data.outcomes import possible_values
from studyc.data.table import plain
from studyc.models.checkpoints import Weights
from studyc.models.queries import Decoding
from studyc.spec.conversations import CORRECT, Classifier
from studyc.steps.outputs import Continued, Generate, OutcomeValues, ScoreOutputs
from studyc.steps.scorers import Answers, Label, Scorer, Scorers

if TYPE_CHECKING:
    from studyc.planning.planner import Planner, ReadPoint


class Outputs:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    def scorers(self, point: ReadPoint, measures: Iterable[str] = ()) -> Scorers:
        """For those of the `measures` that are the task's own."""
        planner = self._planner
        task = planner.study.tasks[point.task]
        dataset = planner.datasets[point.task]
        assert task.generate is not None
        assert isinstance(point.model.origin, Weights)
        by_name: dict[str, Scorer] = {}
        for name in measures:
            if isinstance(measure := task.measures.get(name), Classifier):
                by_name[name] = point.model.labels.get(measure) or Label(
                    point.model.origin.checkpoint, 0
                )
            elif measure is not None:
                by_name[name] = dataset.measures[name]
            elif name == CORRECT and dataset.answers:
                by_name[name] = Answers(dataset.answers, dataset.foils, task.match == "prefix")
        seed = planner.study.seed if task.generate.temperature else 0
        return Scorers(
            point.model.origin.checkpoint, Decoding(**dict(task.generate), seed=seed), by_name
        )

    def generated(self, point: ReadPoint) -> Generate:
        tokens = self._planner.tokens(point)
        options: dict[str, Any] = {
            "weights": point.model.origin,
            "tokens": tokens,
            "rows": tuple(tokens.rows),
        }
        options |= {"decoding": self.scorers(point).decoding, "size": tokens.size}
        return self._planner.draft.share(Generate, point.prompt_labels, options.copy)

    def scored(self, point: ReadPoint) -> ScoreOutputs | None:
        task = self._planner.study.tasks[point.task]
        if task.generate is None:
            return None
        generated = self.generated(point)
        options = {"tokens": generated.tokens, "generated": generated, "rows": generated.rows}
        options |= {"scorers": self.scorers(point, task.output_measures), "size": generated.size}
        return self._planner.draft.share(ScoreOutputs, point.prompt_labels, options.copy)

    def continued(self, point: ReadPoint) -> Continued:
        tokens = self._planner.tokens(point)
        names = {each.name for each in fields(tokens)} - {"about", "study_variant"}
        options = {name: getattr(tokens, name) for name in names}
        options |= {
            "prompted": tokens,
            "generated": self.generated(point),
            "scorers": self.scorers(point),
        }
        return self._planner.draft.add(
            Continued, {**point.prompt_labels, "text": "with its output"}, **options
        )

    def outcome(self, point: ReadPoint, name: str, codes: Iterable[int]) -> OutcomeValues:
        """`codes` are of the concept's stand-in values, which run through its possible ones."""
        planner = self._planner
        values = possible_values(planner.study.tasks[point.task].concepts[name])
        return OutcomeValues(
            name=name,
            formula=planner.datasets[point.task].outcomes[name],
            grade=planner.correctness(point),
            outputs=self.scored(point),
            values=None if values is None else tuple(map(plain, values)),
            codes=tuple(int(code) for code, _ in zip(codes, values or (), strict=False)),
        )

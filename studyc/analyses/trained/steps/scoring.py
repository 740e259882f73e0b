"""Scores trained probes on held-out examples, beside the majority class and a shuffled control."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from studyc.core.arrays import LEFT_OUT, Floats32, Ints, leading_axes
from studyc.core.plan import Export
from studyc.core.steps import Artifact, Context, Row, Step
from studyc.data.targets import Structure
from studyc.errors import listing
from studyc.steps.feeds import FedStep, Sample, StreamFeed

from ..methods.geometry import principal_components
from .training import Train


class Evaluate(FedStep):
    kind = "score"
    version = 3

    probe: Train
    control: Train | None
    structure: Structure
    tested: Structure
    """That of the feed's concept, which under transfer is another task's."""
    svd_ranks: tuple[int, ...]
    predictions: bool
    caveat: str | None

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        for group in cls.by_feed(steps):
            tallies: dict[Self, _Regression | _Classification] = {}
            for step in group:
                if reason := context.read(step.probe).reason or step.feed.why_empty(context):
                    yield step, _declined(reason)
                else:
                    kind = _Classification if step.structure.fillers else _Regression
                    tallies[step] = kind(step, context)
            for sample in group[0].feed.samples(context) if tallies else ():
                sites = {step.site for step in tallies}
                x = {site: part.cpu().numpy() for site, part in sample.read(sites).items()}
                for step, tally in tallies.items():
                    tally.add(x[step.site], sample)
            yield from ((step, tally.artifact()) for step, tally in tallies.items())


def _declined(reason: str) -> Artifact:
    return Artifact(tables={"scores": [{"reason": reason}]}, reason=reason)


class _Tally:
    def __init__(self, step: Evaluate, context: Context) -> None:
        self.step, self.trained = step, context.read(step.probe)
        self.file = Export((step.probe,), step.structure.axes).file(context.digest)
        self.probe, self.control = step.probe.featurizer(context), None
        if step.control is not None and context.read(step.control).reason is None:
            self.control = step.control.featurizer(context)
        self.width = self.probe.weights.shape[-1]
        self.tables: dict[str, list[Row]] = {"predictions": []}
        self.n_test = self.n_repeats = 0
        self.caution = step.feed.caution(context)

    def artifact(self) -> Artifact:
        if not self.n_test:
            return _declined("the probe was fitted to the activation of every test example")
        training = self.trained.row("trainings")
        row = {
            "n_parameters": self.step.probe.design.n_parameters(self.width),
            "n_train": training["n_train"],
            "n_test": self.n_test,
            "n_repeats": self.n_repeats,
            "converged": training.get("converged"),
            "weights": self.file,
        }
        row |= self._scores()
        reasons = row.get("reason"), self.step.caveat, self.caution
        row["reason"] = "; ".join(filter(None, reasons)) or None
        return Artifact(tables=self.tables | {"scores": [row]})

    def _count(self, sample: Sample) -> None:
        self.n_test += int(sample.fresh.sum())
        self.n_repeats += int((~sample.fresh).sum())

    def _scores(self) -> Row:
        raise NotImplementedError


class _Regression(_Tally):
    def add(self, x: Floats32, sample: Sample) -> None:
        """A table's test examples come in one sample."""
        self._count(sample)
        x, actual = x[sample.fresh], sample.values[sample.fresh, 0]
        predicted = self.probe(x)[:, 0, 0]
        self.found = {"r2": _r2(actual, predicted)}
        if self.control is not None:
            shuffled = sample.shuffled[sample.fresh, 0]
            self.found["control_r2"] = _r2(shuffled, self.control(x)[:, 0, 0])
        if self.step.predictions:
            self.tables["predictions"] = [
                {"example": example, "number": number, "predicted_number": guess}
                for example, number, guess in zip(
                    sample.examples[sample.fresh], actual, predicted, strict=True
                )
            ]

    def _scores(self) -> Row:
        return self.found | (
            {}
            if self.found["r2"] is not None
            else {"reason": "the test examples all have one value"}
        )


def _r2(actual: Any, predicted: Any) -> float | None:
    if not len(actual) or not np.ptp(actual):
        return None
    return float(1 - np.mean((actual - predicted) ** 2) / actual.var())


class _Classification(_Tally):
    def __init__(self, step: Evaluate, context: Context) -> None:
        super().__init__(step, context)
        index = {meaning: i for i, meaning in enumerate(step.structure.meanings)}
        self.as_trained = np.array([index.get(each, LEFT_OUT) for each in step.tested.meanings])
        self.counts, centre = self.trained.arrays["counts"], self.trained.arrays["centre"]
        ranks = sorted({min(rank, self.counts.size, self.width) for rank in step.svd_ranks})
        self.truncations = {rank: self.probe.truncated(rank, centre) for rank in ranks}
        self.hits: dict[str | int, Any] = defaultdict(int)
        """For each guesser, the examples that it gets right in each role."""
        self.untested = self.counts.sum(0) > 0

    def add(self, x: Floats32, sample: Sample) -> None:
        self._count(sample)
        actual, fresh = self.as_trained[sample.values], sample.fresh
        predicted = self.probe(x).argmax(-1)
        taught = (actual != LEFT_OUT) & (self.counts[np.arange(len(self.counts)), actual] > 0)
        right = {"probe": predicted == actual, "taught": taught}
        right["majority"] = self.counts.argmax(-1) == actual
        if self.control is not None:
            right["control"] = self.control(x).argmax(-1) == self.as_trained[sample.shuffled]
        for name, each in right.items():
            self.hits[name] += each[fresh].sum(0)
        self.untested[actual[fresh][taught[fresh]]] = False
        self.hits["repeats"] += right["probe"][~fresh].sum(0)
        for rank, truncated in self.truncations.items():
            self.hits[rank] += (truncated(x).argmax(-1) == actual)[fresh].sum(0)

        if self.step.predictions:
            self.tables["predictions"] += [
                {"example": sample.examples[i]} | row
                for i in np.flatnonzero(fresh)
                for row in self._compared(sample.values[i], predicted[i])
            ]
        if self.probe.factors and "bindings" not in self.tables and fresh.any():
            self.tables["bindings"] = self._bindings(x, sample, predicted)

    def _bindings(self, x: Floats32, sample: Sample, predicted: Ints) -> list[Row]:
        """Of the first test example, or of a position in the middle of the first sequence."""
        options = np.flatnonzero(sample.fresh)
        shown, feed = options[0], self.step.feed
        if isinstance(feed, StreamFeed):
            shown = options[
                np.abs(sample.examples[options] - (feed.stream.length + 1) // 2).argmin()
            ]
        points = leading_axes(principal_components(self.probe.unbound(x[shown])))
        rows = zip(
            self._compared(sample.values[shown], predicted[shown]),
            self.step.structure.places,
            points,
            strict=True,
        )
        return [
            {"example": sample.examples[shown]} | row | place | point for row, place, point in rows
        ]

    def _compared(self, actual: Ints, predicted: Ints) -> list[Row]:
        own, tested = self.step.structure, self.step.tested
        return [
            {"role": role or None, "value": tested.fillers[a], "predicted": own.fillers[p]}
            | {"correct": self.as_trained[a] == p}
            for role, a, p in zip(own.roles, actual, predicted, strict=True)
        ]

    def _scores(self) -> Row:
        shares = {name: hits / self.n_test for name, hits in self.hits.items()}
        design = self.step.probe.design
        self.tables["truncations"] = [
            {"rank": rank, "n_parameters": design.n_parameters(self.width, rank)}
            | {"accuracy": shares[rank].mean()}
            for rank in self.truncations
        ]
        if design.roles > 1:
            self.tables["role_scores"] = [
                place | {"accuracy": shares["probe"][i], "majority_accuracy": shares["majority"][i]}
                for i, place in enumerate(self.step.structure.places)
            ]
        with_repeats = (self.hits["probe"] + self.hits["repeats"]) / (self.n_test + self.n_repeats)
        return {
            "accuracy": shares["probe"].mean(),
            "accuracy_with_repeats": with_repeats.mean(),
            "majority_accuracy": shares["majority"].mean(),
            "control_accuracy": None if self.control is None else shares["control"].mean(),
            "reason": self._caveat(untaught=1 - shares["taught"].mean()),
        }

    def _caveat(self, untaught: float) -> str | None:
        if untaught:
            return f"{100 * untaught:.3g}% of the test values never occur in training"
        fillers = self.step.structure.fillers
        absent = [f"`{fillers[index]}`" for index in np.flatnonzero(self.untested)]
        return f"no test example has {listing(absent, 3)}" if absent else None

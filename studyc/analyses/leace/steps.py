"""Fits an eraser, tries to read the concept after it, and runs the model with it."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from studyc.core import readability
from studyc.core.arrays import random_basis, random_stream
from studyc.core.intervals import means_over_units
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, ModelStep, Step
from studyc.core.work import DataSizes, Work
from studyc.steps.asking import Asked
from studyc.steps.editors import Fitted
from studyc.steps.feeds import TableFeed
from studyc.steps.recurrence import Recurrence

from .methods.eraser import Eraser, fit_eraser


class FitEraser(Fitted):
    kind = "eraser"

    train: TableFeed

    def compute(self, context: Context) -> Artifact:
        if reason := self.train.why_unvaried(context):
            return Artifact(reason=reason)
        x, values, _ = self.train.arrays(context)
        if not np.ptp(x, axis=0).any():
            return Artifact(reason="the activations do not vary")
        return Artifact(asdict(fit_eraser(x, readability.as_columns(values))))

    def featurizer(self, context: Context) -> Eraser:
        return Eraser(**context.read(self).arrays)

    def work(self, sizes: DataSizes) -> Work:
        return Work(products=4 * sizes.examples * sizes.width**2 + 2 * sizes.width**3)

    def cost(self, examples: int, width: int) -> Cost:
        size = 16 * width * min(width, len(np.unique(self.train.target.values)))
        return Cost(disk_at_most=size, memory={"layer": 20 * examples * width + 8 * width**2})


class ReadErased(Step):
    kind = "read_erased"

    eraser: FitEraser
    recurrence: Recurrence
    train: TableFeed
    test: TableFeed
    seed: int

    def compute(self, context: Context) -> Artifact:
        if reason := context.read(self.eraser).reason or self.test.why_empty(context):
            return Artifact(tables={"erasures": [{"reason": reason}]})
        (x, values, _), (unseen, actual, units) = (
            self.train.arrays(context),
            self.test.arrays(context),
        )
        erase, random = _with_random(self.eraser.featurizer(context), 1, self.seed)
        in_folds = partial(readability.predict_in_folds, values=actual, groups=units)
        predictions = {
            "chance": readability.guess(values, len(actual)),
            "before": readability.predict(x, values, unseen),
            "after": readability.predict(erase(x), values, erase(unseen)),
            "after_random": readability.predict(random(x), values, random(unseen)),
            "unseen_before": in_folds(unseen, rng=random_stream(self.seed, "folds")),
            "unseen_after": in_folds(erase(unseen), rng=random_stream(self.seed, "folds")),
        }
        row = readability.scores(predictions, actual, units)
        row |= {"rank": erase.basis.shape[1], "n_train": len(x), "n_test": len(unseen)}
        row["variance_erased"] = np.var(x - erase(x), axis=0).sum() / np.var(x, axis=0).sum()
        return Artifact(tables={"erasures": [row | {"recurs": self.recurrence.holds(context)}]})

    def work(self, sizes: DataSizes) -> Work:
        return Work(
            products=40 * sizes.examples * sizes.width * min(sizes.examples, sizes.width),
            seconds=0.3,
        )

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(memory={"layer": 48 * examples * width + 24 * min(examples, width) ** 2})


class MeasureLoss(ModelStep):
    kind = "erasure_loss"

    eraser: FitEraser
    test: TableFeed
    asked: Asked
    site: Site
    measures: tuple[str, ...]
    random_erasers: int
    seed: int

    def work(self, sizes: DataSizes) -> Work:
        count = sizes.examples * self.test.part.expected_share()
        return self.asked.work(sizes, self.site, count, 1 + self.random_erasers)

    def compute(self, context: Context) -> Artifact:
        if context.read(self.eraser).reason or self.test.why_empty(context):
            return Artifact()
        members, choices = self.test.members(context), self.asked.choices(context)
        erasers = _with_random(self.eraser.featurizer(context), self.random_erasers, self.seed)
        erasing = [(self.site, partial(_erased, each)) for each in erasers]
        own = [choices[index] for index in members]
        baseline, effects = self.asked.measure(self, context, members, own, self.measures, erasing)
        units, rows = self.asked.units_of(members, context), []
        for index, measure in enumerate(self.measures):
            effect, random = effects[:, 0, index], effects[:, 1:, index].mean(axis=1)
            columns = {"effect": effect, "random_effect": random, "excess": effect - random}
            rng = random_stream(self.seed, "erasure")
            means = means_over_units(np.column_stack(list(columns.values())), units, rng)
            row = {"measure": measure, "baseline": baseline[:, index].mean()}
            for column, name in enumerate(columns):
                row |= means.columns(name, column)
            rows.append(row | {"n_examples": len(members), "n_units": means.n_units[0]})
        return Artifact(tables={"erasure_effects": rows})


def _with_random(eraser: Eraser, count: int, seed: int) -> list[Eraser]:
    """It, and then some that set a random subspace of the same rank to its mean."""
    rng, (width, rank) = random_stream(seed, "erasers"), eraser.basis.shape
    bases = (random_basis(width, rank, rng) for _ in range(count))
    return [eraser, *(Eraser(basis, basis, eraser.mean) for basis in bases)]


def _erased(eraser: Eraser, x: Any, _: object) -> Any:
    return eraser(x)

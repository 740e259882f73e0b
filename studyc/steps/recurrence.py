"""Whether what is fitted to a concept's training part is more than the luck of those examples.

A direction that is fitted to any labels lies where the activations vary, and so does more to a
model than a random one. Beating random directions says nothing of a concept that is not there.
"""

import numpy as np

from studyc.core.arrays import Floats, Ints, ratio
from studyc.core.readability import as_columns
from studyc.core.scores import mean_of
from studyc.core.steps import Artifact, Context, Cost, Step
from studyc.core.work import DataSizes, Work
from studyc.steps.feeds import TableFeed

DOES_NOT_RECUR = (
    "the test part is not shown to differ by this concept as the training part does, "
    "and a direction fitted to any labels can beat random ones"
)
RECURRENCE_IN_METHODS = (
    "We also required the activations' covariance with the concept to have a positive inner "
    "product between the training and test parts."
)


class Recurrence(Step):
    kind = "recurrence"

    train: TableFeed
    test: TableFeed
    periods: tuple[float, ...] = ()
    """Of a continuous concept, which may then have no trend at all."""

    def compute(self, context: Context) -> Artifact:
        if self.train.why_unvaried(context) or self.test.why_empty(context):
            return Artifact(tables={"_recurrence": [{"recurs": False}]})
        (x, values, _), (unseen, actual, units) = (
            feed.arrays(context) for feed in (self.train, self.test)
        )
        columns = as_columns(both := np.vstack([values, actual]))
        for period in self.periods:
            angles = 2 * np.pi * both / period
            columns = np.hstack([columns, np.cos(angles), np.sin(angles)])
        found = recurs(x, columns[: len(x)], unseen, columns[len(x) :], units)
        return Artifact(tables={"_recurrence": [{"recurs": found}]})

    def holds(self, context: Context) -> bool:
        return bool(context.read(self).row("_recurrence")["recurs"])

    def work(self, sizes: DataSizes) -> Work:
        return Work(seconds=0.01 + 1e-8 * sizes.examples * sizes.width)

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(memory={"layer": 20 * examples * width})


def recurs(x: Floats, concept: Floats, unseen: Floats, actual: Floats, units: Ints) -> bool:
    """Whether the activations' covariance with a concept points the same way in unseen examples.

    That is when the two covariances' inner product is above 0, by its 95% interval over units.
    """
    spread = concept.std(axis=0)
    fitted = (x - x.mean(axis=0)).T @ ratio(concept - concept.mean(axis=0), spread)
    along = (unseen - unseen.mean(axis=0)) @ fitted
    agreement = np.sum(along * ratio(actual - actual.mean(axis=0), spread), axis=1)
    return (mean_of(agreement, units).low or 0) > 0

"""Patches the test pairs through each subspace that was found."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from studyc.core.arrays import Floats, Ints, random_stream
from studyc.core.intervals import means_over_units
from studyc.core.scores import accuracy_of, columns_of
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, ModelStep, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.steps.asking import Alteration
from studyc.steps.editors import Fitted
from studyc.steps.splits import Parts

from .pairs import Aims

if TYPE_CHECKING:
    from torch import Tensor


class Interchange(ModelStep):
    kind = "interchange"
    batched_over = ("layer", "site", "rank")

    aims: Aims
    search: Fitted
    donors: Step
    site: Site

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        first, pairs = steps[0], context.read(steps[0].aims.pairs)
        if pairs.reason:
            declined = Artifact(tables={"interchanges": [{"reason": pairs.reason}]})
            yield from ((step, declined) for step in steps)
            return
        test, choices = (
            pairs.arrays["test"],
            first.aims.choices(first.weights.checkpoint.vocabulary, context),
        )
        baseline, effects = first.aims.asked.measure(
            first,
            context,
            test,
            [choices[index] for index in test],
            ("logit_difference",),
            [step._patch(test, context) for step in steps],
            name=" ".join(context.digest(step.search) for step in steps),
            share=len(steps),
        )
        for step, own in zip(steps, effects[..., 0].T, strict=True):
            row = step._row(baseline[:, 0], own, pairs.arrays["units"])
            row |= {"n_train": len(pairs.arrays["train"]), "n_test": len(test)}
            yield step, Artifact(tables={"interchanges": [row]})

    def work(self, sizes: DataSizes) -> Work:
        count = sizes.examples * Parts(self.aims.pairs.split, ("test",)).expected_share()
        return Work(shared=self.aims.asked.work(sizes, self.site, count, 3))

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(memory={self: 4 * examples * width})

    def _patch(self, test: Ints, context: Context) -> Alteration:
        subspace = self.search.featurizer(context)
        donated = subspace.features(context.read(self.donors).arrays["activations"][test])

        def patch(x: "Tensor", places: Ints) -> "Tensor":
            return subspace.with_features(x, x.new_tensor(donated[places]))  # type: ignore[no-any-return]

        return self.site, patch

    def _row(self, margins: Floats, effects: Floats, units: Ints) -> Row:
        """A margin is the log-odds of the answer that is aimed at against the example's own."""
        rng = random_stream(self.aims.seed, "interchange")
        means = means_over_units(effects[:, None], units, rng)
        return {
            **columns_of("accuracy", accuracy_of((margins + effects > 0).astype(float), units)),
            **means.columns("log_odds", 0),
            "unpatched_accuracy": np.mean(margins > 0),
            "n_units": means.n_units[0],
        }

"""Fits an eraser, tries to read the concept after it, and runs the model with it."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from studyc.core.arrays import Floats, Ints, random_basis, random_stream
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, ModelStep, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.models.hooks import Trial
from studyc.stats import readability
from studyc.stats.effects import effect_evidence
from studyc.stats.intervals import Estimate, means_over_units
from studyc.stats.verdicts import Evidence
from studyc.steps.editors import Fitted
from studyc.steps.feeds import TableFeed
from studyc.steps.held_out import HeldOut, Mask
from studyc.steps.judging import evidence_table
from studyc.steps.recurrence import DOES_NOT_RECUR, Recurrence
from studyc.steps.task_prompts import TaskPrompts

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
    version = 2

    eraser: FitEraser
    recurrence: Recurrence
    train: TableFeed
    test: TableFeed
    seed: int

    def compute(self, context: Context) -> Artifact:
        if reason := context.read(self.eraser).reason or self.test.why_empty(context):
            tables = evidence_table([Evidence("erasure", obstacle=reason)])
            return Artifact(tables=tables | {"erasures": [{"reason": reason}]})
        (x, values, _) = self.train.arrays(context)
        (unseen, actual, units) = self.test.arrays(context)
        erase, random = _with_random(self.eraser.featurizer(context), 1, self.seed)
        in_folds = partial(readability.predict_in_folds, values=actual, groups=units)
        predictions = {
            "chance": readability.majority(values, len(actual)),
            "before": readability.predict(x, values, unseen),
            "after": readability.predict(erase(x), values, erase(unseen)),
            "after_random": readability.predict(random(x), values, random(unseen)),
            "unseen_before": in_folds(unseen, rng=random_stream(self.seed, "folds")),
            "unseen_after": in_folds(erase(unseen), rng=random_stream(self.seed, "folds")),
        }
        row = readability.scores(predictions, actual, units)
        row |= {"rank": erase.basis.shape[1], "n_train": len(x), "n_test": len(unseen)}
        row["variance_erased"] = np.var(x - erase(x), axis=0).sum() / np.var(x, axis=0).sum()
        row["recurs"] = self.recurrence.holds(context)
        description = _described(row, len(np.unique(units)))
        return Artifact(tables={"erasures": [row]} | evidence_table([description]))

    def work(self, sizes: DataSizes) -> Work:
        return Work(
            products=40 * sizes.examples * sizes.width * min(sizes.examples, sizes.width),
            seconds=0.3,
        )

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(memory={"layer": 48 * examples * width + 24 * min(examples, width) ** 2})


class MeasureLoss(ModelStep):
    kind = "erasure_loss"
    version = 3

    eraser: FitEraser
    test: TableFeed
    held_out: HeldOut
    recurrence: Recurrence
    prompts: TaskPrompts
    site: Site
    measures: tuple[str, ...]
    random_erasers: int
    seed: int

    def work(self, sizes: DataSizes) -> Work:
        count = sizes.examples * self.test.part.expected_share()
        return self.prompts.work(sizes, self.site.resume_layer, count, 1 + self.random_erasers)

    def compute(self, context: Context) -> Artifact:
        if reason := context.read(self.eraser).reason or self.test.why_empty(context):
            return Artifact(tables=evidence_table([Evidence("used", obstacle=reason)]))
        kept = self.test.members(context)
        test = self.held_out.examples(context)
        members = np.union1d(kept, test.members)
        choices = self.prompts.choices(context)
        erasers = _with_random(self.eraser.featurizer(context), self.random_erasers, self.seed)
        erasing = [Trial({self.site: partial(_erased, each)}) for each in erasers]
        own = [choices[index] for index in members]
        baseline, effects = self.prompts.measure(
            self, context, members, own, self.measures, lambda _: erasing
        )
        units = self.prompts.units_of(members, context)
        is_listed = np.isin(members, kept)
        rows = self._rows(baseline[is_listed], effects[is_listed], units[is_listed])

        # The answer's own measure says more than a divergence, which any change raises.
        column = min(range(len(self.measures)), key=lambda index: self.measures[index] == "kl")
        places = np.searchsorted(members, test.members)
        measure = self.measures[column]
        sign = -1 if effects[places[test.is_kept], 0, column].sum() < 0 else 1

        def weigh(among: Mask) -> Evidence:
            rows = places[among]
            own, *random = effects[rows, :, column].T
            controls = {"random erasers": np.array(random)}
            before = baseline[rows, column]
            evidence = effect_evidence("used", measure, own, units[rows], sign, controls, before)
            return evidence.requiring(self.recurrence.comparison(context))

        evidence = test.evidence("used", weigh)
        return Artifact(tables={"erasure_effects": rows} | evidence_table([evidence]))

    def _rows(self, baseline: Floats, effects: Floats, units: Ints) -> list[Row]:
        rows = []
        for index, measure in enumerate(self.measures):
            effect = effects[:, 0, index]
            random = effects[:, 1:, index].mean(axis=1)
            columns = {"effect": effect, "random_effect": random, "excess": effect - random}
            means = means_over_units(np.column_stack(list(columns.values())), units)
            row = {"measure": measure, "baseline": baseline[:, index].mean()}
            for column, name in enumerate(columns):
                row |= means.columns(name, column)
            rows.append(row | {"n_examples": len(units), "n_units": means.n_units[0]})
        return rows


def _described(row: Row, n_units: int) -> Evidence:
    """What a probe still reads after the erasure, at the site where it read most before."""
    if "read_after" not in row:
        return Evidence("erasure", obstacle="its test values do not vary")
    after = Estimate(*(row[f"read_after{end}"] for end in ("", "_low", "_high")))
    cautions = [] if row["recurs"] else [DOES_NOT_RECUR]
    if (row.get("read_unseen_after_low") or 0) > max(0, row["read_chance"]):
        cautions.append("the erased test examples can still be decoded")
    return Evidence(
        "erasure",
        row["score"],
        after,
        n_units,
        cautions=tuple(cautions),
        strength=row["read_before"],
    )


def _with_random(eraser: Eraser, count: int, seed: int) -> list[Eraser]:
    """It, and then some that set a random subspace of the same rank to its mean."""
    rng = random_stream(seed, "erasers")
    (width, rank) = eraser.basis.shape
    bases = (random_basis(width, rank, rng) for _ in range(count))
    return [eraser, *(Eraser(basis, basis, eraser.mean) for basis in bases)]


def _erased(eraser: Eraser, x: Any, _: object) -> Any:
    return eraser(x)

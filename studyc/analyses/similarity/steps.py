"""Compares the sites of one model with each other, or with those of another."""

from itertools import combinations, product

import numpy as np

from studyc.core.arrays import LEFT_OUT, Ints, random_stream
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, Inputs, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.data.splits import join_groups
from studyc.stats.intervals import Estimate
from studyc.stats.verdicts import Evidence
from studyc.steps.judging import evidence_table
from studyc.steps.views import View

from .methods.cka import LEAST_EXAMPLES, Kernel, alignment, alignment_with_interval

_SHUFFLES = 19  # so that one alignment in twenty exceeds the highest of them by chance


class Reading(Inputs):
    site: Site
    view: View


class CompareSites(Step):
    kind = "similarity"

    readings: tuple[Reading, ...]
    others: tuple[Reading, ...] | None
    """None to compare the readings with each other."""
    units: Ints
    most: int
    seed: int

    def compute(self, context: Context) -> Artifact:
        examples = self._examples(context)
        if len(examples) < LEAST_EXAMPLES:
            return _declined(
                f"only {len(examples)} units have an example that is kept and can be read"
            )
        firsts = _kernels(self.readings, examples, context)
        seconds = firsts if self.others is None else _kernels(self.others, examples, context)
        pairs = list(combinations(firsts, 2) if self.others is None else product(firsts, seconds))
        if not pairs:
            return _declined("the activations do not vary between the examples")
        rng = random_stream(self.seed, "shuffled examples")
        orders = [rng.permutation(len(examples)) for _ in range(_SHUFFLES)]
        by_chance: dict[tuple[Site, Site], list[float]] = {pair: [] for pair in pairs}
        for order, other in product(orders, seconds):
            shuffled = seconds[other].shuffled(order)
            for site in (site for site in firsts if (site, other) in by_chance):
                by_chance[site, other].append(alignment(firsts[site], shuffled))

        rows: list[Row] = []
        for site, other in pairs:
            estimate = alignment_with_interval(firsts[site], seconds[other])
            row: Row = {**site.labels, "other_layer": other.layer, "other_site": other.name}
            row |= dict(zip(("cka", "low", "high"), estimate, strict=True))
            rows.append(row | {"shuffled": max(by_chance[site, other]), "n_units": len(examples)})
        best = max(rows, key=lambda row: row["cka"])
        evidence = Evidence(
            "similarity",
            "cka",
            Estimate(best["cka"], best["low"], best["high"]),
            len(examples),
            n_places=len(rows),
            labels={"layer": best["layer"], "site": best["site"]},
        )
        return Artifact(tables={"similarities": rows} | evidence_table([evidence]))

    def work(self, sizes: DataSizes) -> Work:
        n_others = len(self.others or ())
        entries = min(sizes.examples, self.most) ** 2
        n_pairs = len(self.readings) * (n_others or len(self.readings) / 2)
        n_sites = len(self.readings) + n_others
        seconds = entries * (2e-8 * n_pairs + 1e-7 * n_sites)
        return Work(products=4 * n_sites * entries * sizes.width, seconds=seconds)

    def cost(self, examples: int, width: int) -> Cost:
        n_sites = len(self.readings) + len(self.others or ())
        return Cost(memory={"kernels": 4 * (n_sites + 8) * min(examples, self.most) ** 2})

    def _examples(self, context: Context) -> Ints:
        """One of each unit, since the estimator is unbiased only for independent examples."""
        rows = [each.view.row_of(context) for each in (*self.readings, *(self.others or ()))]
        usable = np.flatnonzero((np.stack(rows) != LEFT_OUT).all(axis=0))
        if not len(usable):
            return usable
        units = self.units[usable]
        for row_of in (rows[0], rows[-1]):  # copies of an activation are one observation
            units = join_groups(units, row_of[usable])
        order = random_stream(self.seed, "compared").permutation(len(usable))
        firsts = np.sort(np.unique(units[order], return_index=True)[1])
        return np.sort(usable[order[firsts[: self.most]]])


def _kernels(readings: tuple[Reading, ...], examples: Ints, context: Context) -> dict[Site, Kernel]:
    """Without the sites that do not vary."""
    kernels = {
        each.site: Kernel.of(
            context.read(each.view.activations).arrays["activations"][examples].astype(float)
        )
        for each in readings
    }
    return {site: kernel for site, kernel in kernels.items() if kernel is not None}


def _declined(reason: str) -> Artifact:
    tables = evidence_table([Evidence("similarity", obstacle=reason)])
    return Artifact(tables=tables | {"similarities": [{"reason": reason}]})

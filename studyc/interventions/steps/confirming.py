"""Runs a sweep's leading effects again, on the examples that a claim must hold on.

Those include the examples that `keep` dropped. If the change was fitted, they are only the test
examples that training has not seen.
"""

from dataclasses import replace

import numpy as np

from studyc.core.arrays import Floats, Ints
from studyc.core.steps import Artifact, Context, Row, Step
from studyc.stats.effects import effect_evidence
from studyc.stats.verdicts import Evidence
from studyc.steps.held_out import HeldOut, Mask, UnseenExamples
from studyc.steps.judging import ASKED, SignificantSite, evidence_table, sites_table

from .effects import Effects
from .grid import Grid
from .pairs import Pairs


class _Further(Pairs):
    """Other examples, on which a sweep's leading effects are run again."""

    sweep: Pairs

    def _is_even(self, lengths: set[object], context: Context) -> bool:
        """As in the sweep, so that the positions have the same names."""
        return bool(context.read(self.sweep).row("_layout")["is_even"])


class ValidationPairs(_Further):
    kind = "validation_pairs"


class ConfirmingPairs(_Further):
    """It has none if they would be those of the sweep."""

    kind = "confirming_pairs"

    held_out: HeldOut | None

    def compute(self, context: Context) -> Artifact:
        artifact = super().compute(context)
        swept = context.read(self.sweep).arrays["examples"]
        kept = context.read(self.keep).arrays["kept"]
        unseen = self._candidates(context)
        facts = {"n_seen": len(np.setdiff1d(swept, unseen))}
        arrays = {**artifact.arrays, "is_kept": kept[artifact.arrays["examples"]]}
        return replace(artifact, arrays=arrays, tables={**artifact.tables, "_confirming": [facts]})

    def _candidates(self, context: Context) -> Ints:
        candidates = self._among("eligible", context)
        if self.held_out is None:
            return candidates
        return np.intersect1d(candidates, self.held_out.examples(context).members)

    def _chosen(self, context: Context) -> Ints:
        is_same = np.array_equal(self._candidates(context), self._among("kept", context))
        return super()._chosen(context)[: 0 if is_same else None]

    def _pool(self, context: Context) -> Ints:
        """A mean stays that of the kept examples, and a resample draws from all."""
        which = "eligible" if self.replacement == "resample" else "kept"
        return np.intersect1d(np.flatnonzero(context.read(self.keep).arrays[which]), self.present)


class Leading(Step):
    """Lists one sweep's leading effects, for `Replace.only`."""

    kind = "leading"

    effects: Effects
    search: int

    def compute(self, context: Context) -> Artifact:
        places = [
            {"trial": row["trial"], "position": row["position"]}
            for row in context.read(self.effects).tables["_headlines"]
            if row["search"] == self.search and row["is_leader"]
        ]
        distinct = {(place["trial"], place["position"]): place for place in places}
        return Artifact(tables={"_largest": list(distinct.values())})


class Confirm(Step):
    kind = "confirm"
    version = 2

    effects: Effects
    search: int
    grid: Grid | None
    """None where `keep` drops nothing, and nothing is fitted."""
    validation: Grid | None = None
    """Where validation chooses among the layers that a subspace is fitted at."""

    def compute(self, context: Context) -> Artifact:
        headlines, sound = (
            [row for row in context.read(self.effects).tables[name] if row["search"] == self.search]
            for name in ("_headlines", "_sound")
        )
        largest = (self._evidence(row, context) for row in headlines if not row.get("is_asked"))
        asked = (self._evidence(row, context) for row in headlines if row.get("is_asked"))
        sites = (SignificantSite(row["labels"], row["estimate"]) for row in sound)
        tables = (
            evidence_table(largest) | evidence_table(asked, ASKED) | sites_table("effect", sites)
        )
        return Artifact(tables=tables)

    def _evidence(self, row: Row, context: Context) -> Evidence:
        swept = Evidence.of_row(row["evidence"])
        if not row["is_leader"]:
            return swept
        evidence = swept if self.grid is None else self._confirmed(swept, row, context)
        if self.validation is not None and not swept.doubt:
            effects = _effects_at(self.validation, row, str(swept.measure), context)
            if np.isfinite(effects).any():
                return replace(evidence, validation_loss=-swept.sign * float(np.nanmean(effects)))
        return evidence

    def _confirmed(self, swept: Evidence, row: Row, context: Context) -> Evidence:
        assert self.grid is not None
        pairs = context.read(self.grid.pairs)
        measure = str(swept.measure)
        n_seen = pairs.row("_confirming")["n_seen"]
        is_kept = pairs.arrays["is_kept"]
        if not n_seen and is_kept.all():
            return swept
        effects = _effects_at(self.grid, row, measure, context)
        baseline = self.grid.read("baseline", context)[:, self.grid.measures.index(measure)]
        there = np.flatnonzero(np.isfinite(effects))
        test = UnseenExamples(there, pairs.arrays["units"][there], is_kept[there], n_seen)

        def weigh(among: Mask) -> Evidence:
            weighed, before = effects[there[among]], baseline[there[among]]
            units = test.units[among]
            return effect_evidence("effect", measure, weighed, units, swept.sign, {}, before)

        if not n_seen and len(there):
            return replace(swept, with_dropped=weigh(np.ones(len(there), dtype=bool)))
        unseen = test.evidence("effect", weigh)
        return replace(
            swept.requiring(*unseen.comparisons),
            estimate=unseen.estimate,
            n_units=unseen.n_units,
            obstacle=unseen.obstacle,
            with_dropped=unseen.with_dropped,
            cautions=(*unseen.cautions, *swept.cautions),
        )


def _effects_at(grid: Grid, headline: Row, measure: str, context: Context) -> Floats:
    """On each pair. It is NaN for one that lacks the position."""
    effects = grid.read("effects", context)
    positions = grid.positions(context)
    if headline["position"] not in positions:
        return np.full(len(effects), np.nan)
    site_set = list(map(str, grid.site_sets)).index(headline["trial"])
    place = site_set, positions.index(headline["position"]), grid.measures.index(measure)
    return effects[:, *place].astype(float)

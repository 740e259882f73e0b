"""The evidence for a concept's claims at each site, from the strict rules' steps."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from math import isclose
from typing import Any

import numpy as np

from studyc.core.arrays import draw_folds, random_stream
from studyc.core.steps import Artifact, Context, Cost, Inputs, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.stats import readability
from studyc.stats.comparisons import Comparison, compare_fixed
from studyc.stats.decoding import TestLabels
from studyc.stats.intervals import Estimate
from studyc.stats.text_baseline import predict_from_text
from studyc.stats.verdicts import Evidence, judge, with_rechecks
from studyc.steps.judging import evidence_in, evidence_table
from studyc.steps.text_baseline import Texts

from ..verdicts import StrictClaims
from .comparisons import UNNAMED_SHAPES
from .data import StrictData
from .decodability import StrictDecodability
from .ownership import StrictOwnership
from .shape import StrictShape

_NO_STRICT_RULES = "`strict` is off, and the paper's rules can find what is not there"
_MOST_COMPARED_WITH_TEXT = 1500
_SAME_PERIOD = 0.05
_OTHER_SHAPE = Comparison("the shape of the kept examples", None, 1.0)


class SiteClaims(Inputs):
    labels: Mapping[str, Any]
    strict: StrictClaims | None


class WeighClaims(Step):
    """Of one concept at one read point. Only its leading sites are tested again or against text."""

    kind = "centroid_evidence"
    version = 2

    places: tuple[SiteClaims, ...]
    texts: Texts | None
    seed: int

    def without(self, missing: Set[Step]) -> Step | None:
        places = tuple(place for place in self.places if missing.isdisjoint(_inputs(place)))
        return replace(self, places=places) if places else None

    def work(self, sizes: DataSizes) -> Work:
        count = min(sizes.examples, _MOST_COMPARED_WITH_TEXT) * (self.texts is not None)
        return Work(products=10 * count**2 * sizes.width, seconds=0.02 + 2e-4 * count)

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(memory={"layer": 24 * examples * width})

    def compute(self, context: Context) -> Artifact:
        return Artifact(tables=evidence_table(self._evidence(context)))

    def _evidence(self, context: Context) -> Iterator[Evidence]:
        claims = [place.strict for place in self.places if place.strict]
        if not claims:
            for place in self.places:
                yield Evidence("decodable", obstacle=_NO_STRICT_RULES, labels=place.labels)
            return
        decodable = self._weighed([each.decodability for each in claims], _decodable, context)
        yield from decodable
        shapes = self._weighed([each.shape for each in claims], _shape, context)
        yield from shapes if any(not each.obstacle for each in shapes) else ()
        yield from self._weighed([each.ownership for each in claims], _owned, context)
        for place, each in zip(self.places, claims, strict=True):
            if each.causal_use is not None:
                used = context.read(each.causal_use)
                reason = used.reason or "the concept is not decodable here"
                [evidence] = evidence_in(used) or [Evidence("used", obstacle=reason)]
                yield replace(evidence, labels=place.labels)
        if self.texts is not None and (best := judge(decodable)).verdict == "yes":
            index = [place.labels for place in self.places].index(best.evidence.labels)
            step = claims[index].decodability
            assert step is not None
            evidence = self._against_text(step.data, context)
            if step.data.view.has_dropped(context):
                others = self._against_text(step.data.with_dropped(), context)
                evidence = replace(evidence, with_dropped=others)
            yield replace(evidence, labels=best.evidence.labels)

    def _weighed(
        self,
        steps: list[Any],
        weigh: Callable[[Any, Artifact, Context], Evidence],
        context: Context,
    ) -> list[Evidence]:
        if None in steps:
            return []
        evidence = [
            replace(weigh(step, context.read(step), context), labels=place.labels)
            for step, place in zip(steps, self.places, strict=True)
        ]

        def recheck(index: int) -> Evidence:
            step = replace(steps[index], data=steps[index].data.with_dropped())
            [(_, artifact)] = step.run([step], context)
            again = weigh(step, artifact, context)
            if again.claim == "shape" and not _is_same_shape(context.read(steps[index]), artifact):
                return again.requiring(_OTHER_SHAPE)
            return again

        has_dropped = steps[0].data.view.has_dropped(context)
        return with_rechecks(evidence, recheck) if has_dropped else evidence

    def _against_text(self, data: StrictData, context: Context) -> Evidence:
        """A centroid probe holds nothing out, so a plain probe is tested on a third of the units."""
        assert self.texts is not None
        cell = data.cell_data.form(context)
        rng = random_stream(self.seed, "text baseline")
        if reason := data.why_empty(cell, context):
            return Evidence("beats_text", obstacle=reason)
        seen = data.observe(cell, context)
        row_of = data.view.row_of(context)
        examples = cell.examples[np.unique(row_of[cell.examples], return_index=True)[1]]
        some = np.sort(rng.permutation(len(examples))[:_MOST_COMPARED_WITH_TEXT])
        x = seen.x[some]
        values = seen.codes[some, None]
        units = seen.units[some]
        is_test = draw_folds(units, 3, rng, values[:, 0]) == 0
        if is_test.all():
            return Evidence("beats_text", obstacle="the examples are one unit")
        train, test = (self.texts.read(examples[some[at]], context) for at in (~is_test, is_test))
        predicted_from_text = predict_from_text(train, values[~is_test], test)
        baselines = {name: each.values for name, each in predicted_from_text.items()}
        fit = readability.better_probe(x[~is_test], values[~is_test], units[~is_test], rng)
        predicted = fit(x[~is_test], values[~is_test], x[is_test])
        return TestLabels(values[is_test], units[is_test]).beats_text(predicted, baselines)


def _inputs(place: SiteClaims) -> list[Step]:
    return list(filter(None, place.strict.steps)) if place.strict else []


def _decodable(step: StrictDecodability, artifact: Artifact, context: Context) -> Evidence:
    from scipy.stats import chi2

    row = artifact.row("strict_decodability")
    if row.get("decodable") is None:
        return Evidence("decodable", n_units=row.get("n_units"), obstacle=artifact.reason)
    p_value = row["p_value"] if row["decodable"] else 1.0
    z_score = row["z_score"]
    if p_value * (1 + step.rule.strict_permutations) < 1.5:
        # No flip reached it, and a search of many sites needs smaller p-values than flips can
        # give. The statistic's null is a weighted sum of χ² terms, whose tail is heaviest with one.
        p_value = min(
            p_value, max(chi2.sf(1 + np.sqrt(2) * z_score, 1), 0.5 ** (row["n_units"] - 1))
        )
    failure = "examples with the same value are no more alike than chance allows"
    flips = Comparison("random sign flips", 0.0, p_value, not row["decodable"], failure)
    return Evidence(
        "decodable", "z_score", Estimate(z_score), row["n_units"], (flips,), strength=z_score
    )


def _shape(step: StrictShape, artifact: Artifact, context: Context) -> Evidence:
    if not (order := artifact.row("strict_order")):
        return Evidence("shape", obstacle=artifact.reason)
    [account] = [row for row in artifact.tables["strict_shape_evidence"] if row["chosen"]]
    periods: list[Row] = artifact.tables["strict_period_evidence"]
    is_named = order["verdict"] not in UNNAMED_SHAPES
    # By Markov's inequality, a Bayes factor of e^x arises under the null at most e^−x of the time.
    leads = [*(row["evidence"] for row in periods), account["lead_over_unordered"] * is_named]
    p_value = float(np.exp(-max(0, *leads)))
    is_ring = order["verdict"] == "circle" and order["p_value"] <= step.rule.strict_level
    if is_ring:
        p_value = min(p_value, order["p_value"])
    share = account["variance_share"] if is_named else sum(row["variance_share"] for row in periods)
    share = order["variance_share"] if is_ring or not (is_named or periods) else share
    failure = "no named shape or period passes its test"
    orders = Comparison("values in no order", None, p_value, not (is_named or periods), failure)
    n_values = len(artifact.tables["strict_centroids"])
    return Evidence(
        "shape",
        "variance_share",
        Estimate(share),
        n_values,
        (orders,),
        cautions=tuple(filter(None, [artifact.reason])),
        strength=is_named + share,
    )


def _is_same_shape(kept: Artifact, with_dropped: Artifact) -> bool:
    """A finding names its shape, or else its periods, so no other can confirm it."""
    if (shape := kept.row("strict_order")["verdict"]) not in UNNAMED_SHAPES:
        return bool(with_dropped.row("strict_order").get("verdict") == shape)
    before, after = (each.tables.get("strict_period_evidence", ()) for each in (kept, with_dropped))
    return any(
        isclose(a["period"], b["period"], rel_tol=_SAME_PERIOD) for a in before for b in after
    )


def _owned(step: StrictOwnership, artifact: Artifact, context: Context) -> Evidence:
    row = artifact.row("strict_removals")
    if row.get("verdict") in (None, "undetermined"):
        return Evidence("owned", obstacle=artifact.reason or "the concept is not decodable here")
    n_units = context.read(step.decodability).row("strict_decodability")["n_units"]
    share = Estimate(*(row[f"own_share{end}"] for end in ("", "_low", "_high")))
    related = compare_fixed("its related concepts", 0.0, share, n_units, 0)
    if row["verdict"] != "owned":
        way = "shares its code with" if row["verdict"] == "shared" else "takes its code from"
        related = replace(
            related, p_value=1.0, is_decisive=True, failure=f"it {way} its related concepts"
        )
    return Evidence("owned", "own_share", share, n_units, (related,), strength=share.value)

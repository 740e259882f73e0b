"""Sums up a steering's effects at every scale, and states their evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from studyc.core.arrays import Floats
from studyc.core.steps import Artifact, Context, Inputs, Row, Step
from studyc.spec.conversations import DAMAGE
from studyc.spec.measures import is_built_in
from studyc.stats.effects import effect_evidence
from studyc.stats.intervals import means_over_units
from studyc.stats.verdicts import Evidence
from studyc.steps.held_out import Mask, UnseenExamples
from studyc.steps.judging import evidence_table
from studyc.steps.recurrence import Recurrence, Support, support_of_any

from .cautions import cautions_of
from .controls import KEYS, RANDOM, Controls, draws_of
from .damage import DamageRule
from .effects import figures_of
from .headlines import labels_of
from .shifts import STEERED
from .site_sets import RANDOM_SET
from .steer import RunSteering

_TARGET, _WAYPOINT = "target_probability", "waypoint_probability"
_LEAST_PROBABILITY = 1e-12


class Steered(Inputs):
    """One set of sites and one position of a steering."""

    step: RunSteering
    labels: Mapping[str, Any]
    recurrences: tuple[Recurrence, ...]
    """Of its concept at each site, if it has one."""
    spares: bool
    """Whether its sites are `all_but` some. The claim is then not tested on random sets."""
    support: Support | None
    """The probe's own test of its subspace."""
    fitted_at: str | None
    """Where its direction was found, if that is not where it is added."""
    effect_level: float
    dtype: str
    damage: DamageRule


class SteeringEffects(Step):
    kind = "steering_effects"
    version = 10

    tried: tuple[Steered, ...]

    def compute(self, context: Context) -> Artifact:
        tables: dict[str, list[Row]] = defaultdict(list)
        evidence: list[Evidence] = []
        for each in self.tried:
            rows = list(self._rows(each, context))
            for table, row in rows:
                tables[table].append(row)
            effects = [row for table, row in rows if table == "intervention_effects"]
            evidence += _evidence(each, effects, context)
        return Artifact(tables=tables | evidence_table(evidence))

    def _rows(self, steered: Steered, context: Context) -> Iterator[tuple[str, Row]]:
        run = context.read(steered.step)
        labels = steered.labels
        about = run.row("_steered")
        if run.reason:
            row = {**labels, "n_examples": 0, "caution": f"nothing was tried, since {run.reason}"}
            yield from (("intervention_effects", row | {"measure": m}) for m in about["measures"])
            return
        listed = run.arrays["listed"]
        units = run.arrays["units"][listed]
        baseline, effects, *others = (
            run.arrays[name][listed].reshape(len(units), -1)
            for name in ("baseline", STEERED, *about["controls"])
        )
        # Each site gets an equal share of the rate of false findings.
        rate = steered.effect_level / len(self.tried)
        recurring = [each.holds(context) for each in steered.recurrences]
        recurs = any(recurring) if recurring else None
        means = means_over_units(effects, units, false_rate=rate)
        controls = Controls(effects, dict(zip(about["controls"], others, strict=True)), units)
        columns = product(
            zip(about["scales"], run.tables["_scales"], strict=True), about["measures"]
        )
        for column, ((scale, facts), measure) in enumerate(columns):
            if not (count := means.n_examples[column]):
                continue
            row = {**labels, "scale": scale, "measure": measure, "n_unmatched": 0, "recurs": recurs}
            row |= {"n_examples": count, "n_units": means.n_units[column]}
            by_example = baseline[:, column], effects[:, column]
            row |= figures_of(means, column, *by_example, measure, steered.dtype)
            verdict, notes = controls.verdict(column, row, [facts])
            if stuck := facts["n_stuck"]:
                notes.append(f"{stuck:,} examples are left out, with no other value to move to")
            notes += cautions_of(row, None, steered.fitted_at, steered.dtype, is_fitted=True)
            row["n_unmatched"] = stuck
            yield "intervention_effects", row | {"caution": "; ".join(notes) or None}
            yield "audits", verdict | {k: facts.get(k) for k in ("relative_length", "shape_share")}
            yield from (("effect_controls", each) for each in controls.rows(column, row))
        shared = {key: labels[key] for key in KEYS if key in labels}
        yield from (("generations", shared | row) for row in run.tables["_texts"])
        yield from (("steered_tokens", shared | row) for row in run.tables["_next_tokens"])


def _evidence(steered: Steered, rows: list[Row], context: Context) -> Iterator[Evidence]:
    """At each scale: of each measure of text or else of its aim, and of following a shape."""
    if reason := (run := context.read(steered.step)).reason:
        yield Evidence("effect", obstacle=reason, labels=labels_of(dict(steered.labels)))
        return
    about = run.row("_steered")
    measures = about["measures"]
    others = (*DAMAGE, _TARGET, _WAYPOINT)
    of_text = [name for name in measures if not is_built_in(name) and name not in others]
    aim = _TARGET if _TARGET in measures else min(measures, key=lambda measure: measure == "kl")
    aims = of_text or [aim if is_built_in(measures[0]) else measures[0]]
    supports = [*support_of_any(steered.recurrences, context)]
    supports += [steered.support.comparison(context)] if steered.support else []
    for row in rows:
        if row["scale"] and row["measure"] in (*aims, _WAYPOINT):
            evidence = _weighed(run, row["scale"], row["measure"], spares=steered.spares)
            evidence = evidence.requiring(*supports) if row["measure"] in aims else evidence
            cautions = (*evidence.cautions, *filter(None, (row["caution"] or "").split("; ")))
            labels = labels_of(row)
            if row["measure"] in of_text:
                labels["qualifier"] = row["measure"]
                effects = {r["measure"]: r["effect"] for r in rows if r["scale"] == row["scale"]}
                n_tokens = about["text_lengths"][about["scales"].index(row["scale"])]
                if damage := steered.damage.doubt(effects, n_tokens):
                    evidence = replace(evidence, doubt=damage, validation_loss=None)
            yield replace(evidence, cautions=cautions, labels=labels)


def _weighed(run: Artifact, scale: float, measure: str, *, spares: bool) -> Evidence:
    about = run.row("_steered")
    unseen = run.arrays["unseen"]
    column = about["scales"].index(scale), about["measures"].index(measure)
    effects = {name: run.arrays[name][:, *column] for name in (STEERED, *about["controls"])}
    test = UnseenExamples(
        unseen, run.arrays["units"][unseen], run.arrays["is_kept"], about["n_seen"]
    )
    test = test.among(np.flatnonzero(np.isfinite(effects[STEERED])))
    draws = {kind: x for kind, x in draws_of(effects).items() if kind != RANDOM_SET or not spares}
    # A negative scale steers away from the target. Other measures may move either way.
    is_aimed = measure in (_TARGET, _WAYPOINT)
    sign = (
        -1 if (scale if is_aimed else effects[STEERED][test.members[test.is_kept]].sum()) < 0 else 1
    )

    def weigh(among: Mask) -> Evidence:
        members = test.members[among]
        units = test.units[among]
        controls = {RANDOM[kind]: random[:, members] for kind, random in draws.items()}
        steered = effects[STEERED][members]
        before = run.arrays["baseline"][members, *column]
        evidence = effect_evidence("effect", measure, steered, units, sign, controls, before)
        if measure != _TARGET:
            return evidence
        # A random direction multiplies a small probability, so a few draws understate how far the
        # next may raise it. Its logarithm varies symmetrically, as the test assumes.
        in_logs = {name: _log_ratio(random, before) for name, random in controls.items()}
        tests = effect_evidence(
            "effect", measure, _log_ratio(steered, before), units, sign, in_logs
        )
        comparisons = (
            replace(each, p_value=test.p_value) if each.name in controls else each
            for each, test in zip(evidence.comparisons, tests.comparisons, strict=True)
        )
        return replace(evidence, comparisons=tuple(comparisons))

    if measure == _WAYPOINT:  # a ring through any order gains on the line, so it only describes
        return replace(test.evidence("waypoint", weigh), claim="waypoint", comparisons=())
    validation = effects[STEERED][run.arrays["validation"]]
    loss = -sign * float(np.nanmean(validation)) if np.isfinite(validation).any() else None
    evidence = test.evidence("effect", weigh)
    comparisons = (
        replace(c, is_of_the_place=c.name in RANDOM.values()) for c in evidence.comparisons
    )
    return replace(evidence, comparisons=tuple(comparisons), validation_loss=loss)


def _log_ratio(effects: Floats, probabilities: Floats) -> Floats:
    after, before = (
        np.maximum(x, _LEAST_PROBABILITY) for x in (probabilities + effects, probabilities)
    )
    return np.asarray(np.log(after / before))

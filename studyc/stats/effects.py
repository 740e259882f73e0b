"""The evidence that an intervention's effect on each example gives."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from studyc.core.arrays import Floats, Ints
from studyc.stats.comparisons import LEVEL, compare_lead, compare_random, is_in_nats, large_effect
from studyc.stats.intervals import Estimate, count_units, mean_of
from studyc.stats.verdicts import Evidence

NO_CHANGE = "the unchanged model"
_IN_FLOAT32 = 1e-5
_IN_HALF_PRECISION = {"float16": 0.01, "bfloat16": 0.08}
"""In nats: ten times each format's spacing at 1, which a pass of a real model nearly reaches."""


def rounding_of(measure: str, dtype: str, baseline: float = 0) -> float:
    """The largest change of a measure that rounding alone may cause, in a model of this `dtype`."""
    in_float32 = _IN_FLOAT32 * max(abs(baseline), is_in_nats(measure) or measure == "accuracy")
    nats = _IN_HALF_PRECISION.get(dtype, 0.0)
    if measure == "kl":  # it is of second order in a small change
        return max(in_float32, nats**2)
    return max(in_float32, nats if is_in_nats(measure) else nats * abs(baseline))


def is_yes_or_no(measure: str, baseline: Floats, effects: Floats) -> bool:
    """Whether a measure is 0 or 1 for every example, before the change and after it."""
    if is_in_nats(measure):
        return False
    values = np.concatenate([baseline, baseline + effects])
    return bool(np.isin(values[np.isfinite(values)], (0, 1)).all())


def change_of_share(change: Estimate, n_units: int) -> Estimate:
    """For a yes-or-no measure. Units that all agree have no spread, though the next may differ."""
    if change.low is None or change.high is None:
        return change
    if change.high - change.low < _IN_FLOAT32:
        unseen = _unseen_share(n_units)
        change = Estimate(change.value, change.value - unseen, change.value + unseen)
    return change.widened(1, -1, 1)


def of_yes_or_no(evidence: Evidence) -> Evidence:
    """A few units cannot rule out that a large share of others would change."""
    assert evidence.estimate is not None
    n_units = evidence.n_units or 1
    can_rule_out = _unseen_share(n_units) < large_effect("accuracy")
    return replace(
        evidence,
        estimate=change_of_share(evidence.estimate, n_units),
        comparisons=tuple(
            replace(each, is_decisive=each.is_decisive and can_rule_out)
            for each in evidence.comparisons
        ),
    )


def _unseen_share(n_units: int) -> float:
    """The largest share of all units that so many can miss (Clopper and Pearson 1934)."""
    return float(1 - LEVEL ** (1 / n_units))


def effect_evidence(
    claim: str,
    measure: str,
    effects: Floats,
    units: Ints,
    sign: float,
    controls: Mapping[str, Floats],
    baseline: Floats | None = None,
) -> Evidence:
    """That the effects have this `sign`, and exceed each set of `controls`: (draws, examples).

    `baseline` has the measure before the change, for any measure that may be a yes or a no.
    """
    estimate = mean_of(effects, units)
    n_units = count_units(units)
    large = large_effect(measure)
    comparisons = (
        compare_lead(NO_CHANGE, 0.0, estimate.times(sign), n_units, large),
        *(
            compare_random(name, effects, draws, units, large, sign)
            for name, draws in controls.items()
        ),
    )
    strength = sign * estimate.value
    evidence = Evidence(claim, measure, estimate, n_units, comparisons, sign, strength=strength)
    if baseline is not None and is_yes_or_no(measure, baseline, effects):
        return of_yes_or_no(evidence)
    return evidence

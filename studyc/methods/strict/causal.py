"""Whether an ablation harms the answer more than random shifts of the same length."""

from dataclasses import dataclass

import numpy as np

from studyc.methods.arrays import Floats


@dataclass(frozen=True)
class StrictCausalRule:
    ablation_examples: int
    random_controls: int
    strict_bootstraps: int
    interval_level: float
    strict_causal_level: float


@dataclass(frozen=True)
class Harm:
    active: bool
    log_probability_change: float
    control_change: float
    excess: float
    excess_low: float
    excess_high: float


def matched_coordinates(x: Floats, mean: Floats, basis: Floats, control: Floats) -> Floats:
    """The coordinates in `control` that move each row of x as far as ablating `basis` does."""
    return x @ control + (mean - x) @ basis


def measure_harm(
    changes: Floats, control_changes: Floats, rule: StrictCausalRule, rng: np.random.Generator
) -> Harm:
    """From changes of log-probability: (examples,) and (controls, examples).

    Controls differ from each other more than examples average out, so both are resampled.
    """
    controls, examples = (
        rng.multinomial(count, np.full(count, 1 / count), rule.strict_bootstraps) / count
        for count in control_changes.shape
    )
    resampled = ((changes - controls @ control_changes) * examples).sum(axis=1)
    tail = (1 - rule.interval_level) / 2
    low, high = np.quantile(resampled, [tail, 1 - tail]).tolist()
    change, control = float(changes.mean()), float(control_changes.mean())
    active = high < 0 and max(change, change - control) <= -rule.strict_causal_level
    return Harm(active, change, control, change - control, low, high)

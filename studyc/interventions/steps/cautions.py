"""Why an effect may mislead, in words."""

from collections.abc import Iterator

import numpy as np

from studyc.core.steps import Row
from studyc.spec.conversations import DAMAGE
from studyc.stats.effects import rounding_of
from studyc.steps.recurrence import DOES_NOT_RECUR

_FEW_UNITS = 10


def cautions_of(
    row: Row, estimated: str | None, fitted_at: str | None, dtype: str, *, is_fitted: bool
) -> Iterator[str]:
    source = row["replacement"]
    if not row["n_examples"]:
        yield "no pair of prompts can be matched at this position"
        return
    if unmatched := row["n_unmatched"]:
        total = unmatched + row["n_examples"]
        yield f"{unmatched:,} of {total:,} pairs cannot be matched here, and are left out"
    if row["n_units"] == 1:
        yield "the examples are one unit, so there is no interval"
    elif row["n_units"] < _FEW_UNITS:
        yield f"the interval rests on only {row['n_units']} independent units"
    elif row["effect"] and row["effect_high"] - row["effect_low"] < 1e-9 * abs(row["effect"]):
        yield "every unit has the same effect, so the interval is too narrow"
    is_swap = source in ("counterfactual", "example") and not row["measure"].startswith("loss")
    if is_swap and row["fraction"] is None and row["measure"] not in DAMAGE:
        yield "swapping the whole prompt changes the measure too little for a fraction"
    if row["part"] == "all" and is_fitted:
        yield "the examples include the training part, which the change was fitted to"
    if row["recurs"] is False and row["significant"]:
        yield DOES_NOT_RECUR
    if source == "zero":
        yield "zero may be far from any natural activation, and break more than this site does"
    if row["measure"] == "kl" and row["significant"]:
        yield "a divergence is never negative, so it says little that this one differs from zero"
    if dtype != "float32" and abs(row["effect"]) <= rounding_of(row["measure"], dtype):
        yield f"the effect is within the rounding of {dtype}"
    if fitted_at:
        yield f"the subspace was fitted at another position, `{fitted_at}`"
    if estimated:
        yield estimated


def agreement(checks: list[Row], measure: str) -> str:
    """Of first-order estimates with exact effects."""
    if not (checked := [row for row in checks if row["measure"] == measure]):
        return "a first-order estimate, which was not checked"
    estimate, exact = (np.array([row[key] for row in checked]) for key in ("estimate", "exact"))
    errors = np.abs(estimate - exact) / np.abs(exact).clip(min=1e-12)
    agreeing = np.sum(estimate * exact > 0)
    return (
        f"a first-order estimate: of the {len(checked)} largest, {agreeing} have the exact "
        f"effect's sign, and they miss it by a median {np.median(errors):.0%} "
        f"and at most {errors.max():.0%}"
    )

"""What erasing each concept does, in plain sentences."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import (
    Finding,
    estimate,
    grouped,
    percent,
    subject,
)
from studyc.reporting.tables import shown
from studyc.results.queries import Results
from studyc.steps.recurrence import DOES_NOT_RECUR, RECURRENCE_IN_METHODS

_ERASURES = """
SELECT e.*, site_text(e.layer, e.site) AS place, measure, baseline, effect, random_effect, excess, excess_low, excess_high, n_units
FROM erasures e LEFT JOIN (
    FROM erasure_effects QUALIFY dense_rank() OVER (PARTITION BY cell ORDER BY measure = 'kl', measure) = 1
) USING (cell)
ORDER BY e.probe, e.model, e.task, e.prompt, e.read_at, e.concept, abs(excess) DESC NULLS LAST, read_before DESC NULLS LAST, cell"""
_KEYS = ("concept", "probe", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_ERASURES).records(), *_KEYS):
        best = max(rows, key=lambda row: (_beats_random(row, len(rows)), bool(row["recurs"])))
        name = subject(best, *_KEYS)
        if best["read_before"] is None:
            reason = best["reason"] or "its test values do not vary"
            yield Finding(name, f"It was not erased, since {reason}.", "unclear")
        else:
            yield _erased(name, best, len(rows))


def methods(results: Results) -> Iterator[str]:
    yield "We erased concepts with LEACE (Belrose et al. 2023), fitted to the training part with a shrunk covariance."
    if results.query("FROM erasure_effects LIMIT 1").rows:
        yield "We compared its effect on the test part with that of erasing random subspaces of the same rank, correcting for the number of sites."
        yield RECURRENCE_IN_METHODS


def _erased(name: str, best: Row, n_sites: int) -> Finding:
    score, form = ("accuracy", percent) if best["score"] == "accuracy" else ("R²", shown)
    before, after, chance = (form(best[f"read_{key}"]) for key in ("before", "after", "chance"))
    evidence = [
        f"At {best['place']}, a linear probe's {score} is {before}, where guessing gives {chance}. "
        f"Fitted to the erased training part, which leaves it nothing to find, it gets {after}."
    ]
    cautions = [] if best["recurs"] else [DOES_NOT_RECUR]
    if best["read_unseen_after"] is not None:
        left = estimate(best, "read_unseen_after", is_share=score == "accuracy")
        evidence.append(
            f"Fitted within the test part, which the eraser never saw, it goes from {form(best['read_unseen_before'])} to {left}."
        )
        if (best["read_unseen_after_low"] or 0) > max(0, best["read_chance"]):
            cautions.append("the erased test examples can still be read")
    if n_sites > 1:
        cautions.append(f"this is the clearest of {n_sites:,} sites, chosen on the test")
    caution = "; ".join(cautions) or None
    if best["excess"] is None:
        answer = "It was erased, but there is no prediction of a model to measure the loss by."
        return Finding(name, answer, "unclear", evidence, caution, "#erasures")
    evidence.append(
        f"The {best['measure'].replace('_', ' ')} changes by {shown(best['effect'])} from {shown(best['baseline'])}, and under random "
        f"erasers by {shown(best['random_effect'])}: a difference of {estimate(best, 'excess')}."
    )
    matters = _beats_random(best, n_sites)
    answer = f"Erasing it {'changes' if matters else 'is not shown to change'} the model's prediction more than a random eraser does"
    if matters and not best["recurs"]:
        answer += ", but the concept is not shown to be there."
        return Finding(name, answer, "unclear", evidence, caution, "#erasures")
    return Finding(name, f"{answer}.", "yes" if matters else "no", evidence, caution, "#erasures")


def _beats_random(row: Row, n_sites: int) -> bool:
    """By an interval that is widened to hold for all the sites together."""
    from scipy.special import stdtrit

    if row["excess_low"] is None or abs(row["effect"]) <= abs(row["random_effect"]):
        return False
    own, all_sites = (stdtrit(row["n_units"] - 1, 0.025 / count) for count in (1, n_sites))
    return bool(abs(row["excess"]) > (row["excess_high"] - row["excess"]) * all_sites / own)

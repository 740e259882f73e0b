"""What erasing each concept does, in plain sentences."""

from collections.abc import Iterator

from studyc.reporting.findings import (
    Finding,
    Outcome,
    estimate,
    grouped,
    percent,
    subject,
)
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_ERASURES = """
SELECT e.*, site_text(e.layer, e.site) AS place, measure, baseline, effect, random_effect, excess, excess_low, excess_high
FROM erasures e LEFT JOIN (
    FROM erasure_effects QUALIFY dense_rank() OVER (PARTITION BY cell ORDER BY measure = 'kl', measure) = 1
) USING (cell)
ORDER BY e.probe, e.model, e.task, e.prompt, e.read_at, e.concept, abs(excess) DESC NULLS LAST, read_before DESC NULLS LAST, cell"""
_KEYS = ("concept", "probe", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_ERASURES).records(), *_KEYS):
        best, name = rows[0], subject(rows[0], *_KEYS)
        if best["read_before"] is None:
            yield Finding(
                name,
                f"It was not erased, since {best['reason'] or 'its test values do not vary'}.",
                "unclear",
            )
            continue
        form = percent if best["score"] == "accuracy" else shown
        evidence = [
            f"At {best['place']}, a linear probe's {'accuracy' if form is percent else 'R²'} goes from {form(best['read_before'])} "
            f"to {form(best['read_after'])}, where guessing gives {form(best['read_chance'])}."
        ]
        leaks = (best["read_unseen_after_low"] or -1) > max(0, best["read_chance_high"] or 0)
        cautions = [
            f"a probe fitted to erased test examples still reaches {form(best['read_unseen_after'] or 0)}"
        ] * leaks
        cautions += [
            f"this is the largest of {len(rows):,} sites, and its interval is not corrected for that"
        ] * (len(rows) > 1)
        answer, matters = "It was erased, but the model could not be run without it.", None
        if best["excess"] is not None:
            evidence.append(
                f"The {best['measure'].replace('_', ' ')} changes by {shown(best['effect'])} from {shown(best['baseline'])}, and under random erasers "
                f"by {shown(best['random_effect'])}: a difference of {estimate(best, 'excess')}."
            )
            matters = (best["excess_low"] or 0) * (best["excess_high"] or 0) > 0 and abs(
                best["effect"]
            ) > abs(best["random_effect"])
            answer = f"Erasing it changes the model's prediction {'more' if matters else 'no more'} than a random eraser does."
        outcome: Outcome = "unclear" if matters is None else "yes" if matters else "no"
        yield Finding(name, answer, outcome, evidence, "; ".join(cautions) or None, "#erasures")


def methods(results: Results) -> Iterator[str]:
    yield (
        "We erased concepts with LEACE (Belrose et al. 2023), fitted to the training part with a shrunk covariance, "
        "and compared the effect on the test part with that of erasing random subspaces of the same rank."
    )

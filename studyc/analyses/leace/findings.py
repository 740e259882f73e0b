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
            reason = best["reason"] or "its test values do not vary"
            yield Finding(name, f"It was not erased, since {reason}.", "unclear")
        else:
            yield _erased(name, best, len(rows))


def methods(results: Results) -> Iterator[str]:
    yield "We erased concepts with LEACE (Belrose et al. 2023), fitted to the training part with a shrunk covariance."
    if results.query("FROM erasure_effects LIMIT 1").rows:
        yield "We compared its effect on the test part with that of erasing random subspaces of the same rank."


def _erased(name: str, best: Row, n_sites: int) -> Finding:
    score, form = ("accuracy", percent) if best["score"] == "accuracy" else ("R²", shown)
    before, after, chance = (form(best[f"read_{key}"]) for key in ("before", "after", "chance"))
    evidence = [
        f"At {best['place']}, a linear probe's {score} goes from {before} to {after}, where guessing gives {chance}."
    ]
    cautions = []
    if (best["read_unseen_after_low"] or -1) > max(0, best["read_chance_high"] or 0):
        cautions.append(
            f"a probe fitted to erased test examples still reaches {form(best['read_unseen_after'])}"
        )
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
    differs = (best["excess_low"] or 0) * (best["excess_high"] or 0) > 0
    matters = differs and abs(best["effect"]) > abs(best["random_effect"])
    answer = f"Erasing it {'changes' if matters else 'is not shown to change'} the model's prediction more than a random eraser does."
    return Finding(name, answer, "yes" if matters else "no", evidence, caution, "#erasures")

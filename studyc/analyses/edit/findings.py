"""How well each edit works, in plain sentences."""

from collections.abc import Iterator

from studyc.reporting.findings import (
    Finding,
    counted,
    grouped,
    subject,
)
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_EDITS = """
FROM intervention_summary QUALIFY roles_changed = min(roles_changed) OVER (PARTITION BY intervention)
ORDER BY intervention, model, task, prompt, read_at, site, concept, fixed_scale NULLS LAST, probe, widths"""
_KEYS = ("intervention", "concept", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_EDITS).records(), *_KEYS, "site"):
        best, name = rows[0], subject(rows[0], *_KEYS)
        if best["fixed_scale"] is None:
            yield Finding(name, f"Nothing was edited, since {best['reason']}.", "unclear")
            continue
        helps = best["fixed_scale"] < min(best["no_edit"], best["random_fixed_scale"])
        answer = f"Editing {counted(best['roles_changed'], 'role')} {'moves' if helps else 'does not move'} the answers toward the edited example's."
        evidence = [
            f"Through {subject(best, 'probe', 'widths')} it leaves {shown(best['fixed_scale'])} errors on average over {counted(best['n_examples'], 'edit')}, "
            f"against {shown(best['no_edit'])} with no edit and {shown(best['random_fixed_scale'])} with random directions."
        ]
        caution = (
            "these means have no interval"
            + f", and this is the best of {len(rows)} probes" * (len(rows) > 1)
        )
        yield Finding(name, answer, "unclear" if helps else "no", evidence, caution, "#edits")


def methods(results: Results) -> Iterator[str]:
    yield (
        "Edits shift activations along a probe's directions for the changed roles, at a scale that was chosen on "
        "validation examples, and are compared with no edit and with random directions."
    )

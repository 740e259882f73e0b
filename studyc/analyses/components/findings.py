"""How much the principal components hold, in plain sentences."""

from collections.abc import Iterator

from studyc.reporting.findings import (
    Finding,
    counted,
    grouped,
    percent,
    subject,
)
from studyc.results.queries import Results

_SHARES = """
SELECT probe, model, task, prompt, read_at, site_text(layer, site) AS place, count(component) AS rank,
    sum(variance_share) AS share, max(reason) AS reason
FROM components GROUP BY ALL ORDER BY probe, model, task, prompt, read_at, share DESC NULLS LAST, place"""
_KEYS = ("probe", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_SHARES).records(), *_KEYS):
        best, answer = rows[0], f"There are no components, since {rows[0]['reason']}."
        if best["rank"]:
            held = f"{percent(best['share'])} of the variance is in the first {counted(best['rank'], 'principal component')}"
            answer = f"At {best['place']}{', where that is most' * (len(rows) > 1)}, {held}."
        yield Finding(subject(best, *_KEYS), answer, "unclear", link="#components")


def methods(results: Results) -> Iterator[str]:
    yield "Principal components are those of the distinct activations, and use no label."

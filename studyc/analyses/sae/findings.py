"""How well each autoencoder fits, and what its features hold, in plain sentences."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import (
    Finding,
    counted,
    estimate,
    grouped,
    in_words,
    percent,
    subject,
)
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_FITS = "SELECT *, site_text(layer, site) AS place FROM autoencoders ORDER BY probe, model, task, prompt, read_at, variance_explained NULLS LAST"
_SETS = """
SELECT f.*, site_text(layer, site) AS place, caution FROM feature_sets f JOIN autoencoders USING (probe, model, task, prompt, read_at, layer, site)
ORDER BY probe, model, task, prompt, read_at, concept, read_features DESC NULLS LAST, cell"""
_KEYS = ("probe", "model", "task", "prompt", "read_at")


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_FITS).records(), *_KEYS):
        worst, name = rows[0], subject(rows[0], *_KEYS)
        if worst["variance_explained"] is None:
            yield Finding(
                name, f"The autoencoder was not run, since {worst['caution']}.", "unclear"
            )
            continue
        ran = [row for row in rows if row["variance_explained"] is not None]
        skipped = [
            f"At {row['place']} it was not run, since {row['caution']}." for row in rows[len(ran) :]
        ]
        answer = (
            f"The {'worst ' * (len(ran) > 1)}autoencoder, at {worst['place']}, explains {percent(worst['variance_explained'])} of the variance "
            f"with {shown(worst['mean_active'])} of its {worst['n_features']:,} features active at once."
        )
        yield Finding(
            name,
            answer,
            "no" if worst["caution"] else "yes",
            skipped,
            worst["caution"],
            "#autoencoders",
        )
    for rows in grouped(results.query(_SETS).records(), *_KEYS, "concept"):
        yield _features(subject(rows[0], "concept", *_KEYS), rows[0], len(rows))


def methods(results: Results) -> Iterator[str]:
    sources = (
        source
        for (source,) in results.query("SELECT DISTINCT source FROM autoencoders ORDER BY ALL").rows
    )
    yield (
        f"We used the sparse autoencoders {in_words(sources)}, ranked their features by the share of variance that "
        "a concept explains in the training part, and scored the top ones on the test part with a ridge probe."
    )


def _features(name: str, best: Row, n_sites: int) -> Finding:
    if best["read_features"] is None:
        return Finding(
            name,
            f"No feature was scored, since {best['reason'] or 'its test values do not vary'}.",
            "unclear",
        )
    is_share = best["score"] == "accuracy"
    chance, whole = (
        percent(best[key]) if is_share else shown(best[key])
        for key in ("read_chance", "read_whole")
    )
    evidence = [
        f"At {best['place']} they reach {'an accuracy' if is_share else 'an R²'} of {estimate(best, 'read_features', is_share=is_share)}, "
        f"where guessing gives {chance} and the whole activation {whole}."
    ]
    if best["spanned"] is not None:
        evidence.append(
            f"They span {percent(best['spanned'])} of its variance, and as many random features {percent(best['random_spanned'])}."
        )
    holds = (best["read_features_low"] or -1) > max(0, best["read_chance"])
    answer = f"It {'can be' if holds else 'is not shown to be'} read from its top {counted(best['n_features'], 'feature')}."
    cautions = [
        best["caution"],
        f"this is the best of {n_sites:,} sites, chosen on the test" * (n_sites > 1),
    ]
    return Finding(
        name,
        answer,
        "yes" if holds else "no",
        evidence,
        "; ".join(filter(None, cautions)) or None,
        "#autoencoders",
    )

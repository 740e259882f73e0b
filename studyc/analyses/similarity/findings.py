"""The two sites that are most alike, in plain sentences."""

from collections.abc import Callable, Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import Picture, Wording
from studyc.reporting.phrases import estimate, indexed, sentence
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_KEYS = ("probe", "task", "prompt", "read_at", "model", "other_model")
_BEST = f"""
SELECT *, probe AS analysis, other_model AS qualifier, site_name(other_layer, other_site) AS other_place
FROM similarities WHERE cka IS NOT NULL QUALIFY cka = max(cka) OVER (PARTITION BY {", ".join(_KEYS)})"""


def wording(results: Results) -> Callable[[Row], Wording]:
    best_of = indexed(
        results.query(_BEST).records(), "analysis", *_KEYS[1:-1], "qualifier", "layer", "site"
    )

    def word(row: Row) -> Wording:
        best = best_of(row)[0]
        figures = f"their CKA is {estimate(best, 'cka', ends='')}, and with the examples shuffled at most {shown(best['shuffled'])}"
        pair = (
            f"{row['place']} of {best['model']} and {best['other_place']} of {best['other_model']}"
        )
        return Wording(
            headline=sentence(f"{pair} are the most alike of {row['n_tried']:,} pairs"),
            figures=figures,
            numbers=sentence(figures),
            link="#similarity",
            pictures=(Picture("similarity_by_layer", {key: best[key] for key in _KEYS}),),
        )

    return word


def methods(results: Results) -> Iterator[str]:
    yield "Similarity is linear CKA (Kornblith et al. 2019) with the unbiased estimator, on one example of each unit, with a jackknife interval."

"""The heads that attend most to each target, in plain sentences."""

from collections.abc import Callable, Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import Picture, Wording
from studyc.reporting.phrases import estimate, in_words, indexed, percent, position_name
from studyc.results.queries import Results

_KEYS = ("probe", "model", "task", "prompt", "read_at", "target")
_LEADING = f"""
SELECT *, probe AS analysis, target AS qualifier, layer || '.' || split_part(site, ':', 2) AS head
FROM attention_scores WHERE score IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY {", ".join(_KEYS)} ORDER BY score DESC, layer, site) <= 5
ORDER BY score DESC, layer, site"""
_TARGETS = {
    "previous": "the previous token",
    "duplicate": "earlier copies of a token",
    "induction": "what followed an earlier copy of a token",
}
_NOTABLE = 0.75  # of the best score, for another head to be named beside it


def wording(results: Results) -> Callable[[Row], Wording]:
    heads_of = indexed(results.query(_LEADING).records(), "analysis", *_KEYS[1:-1], "qualifier")

    def word(row: Row) -> Wording:
        best, *others = heads_of(row)
        names = [h["head"] for h in (best, *others) if h["score"] >= _NOTABLE * best["score"]]
        target = _TARGETS.get(best["target"]) or position_name(best["target"])
        heads = f"Heads {in_words(names)} attend" if names[1:] else f"Head {names[0]} attends"
        figures = (
            f"head {best['head']} gives it {estimate(best, 'score', is_share=True, ends='')} of its "
            f"attention, where even attention would give {percent(best['uniform'])}"
        )
        return Wording(
            headline=f"{heads} most to {target}.",
            figures=figures,
            numbers=f"H{figures[1:]}.",
            link="#attention",
            pictures=(Picture("attention_by_head", {key: best[key] for key in _KEYS}),),
        )

    return word


def methods(results: Results) -> Iterator[str]:
    yield "A head's attention score is its summed weight on the target's tokens, averaged over the tokens read that have any."

"""The lens as it ends a run in the terminal."""

from collections.abc import Callable, Iterator

from studyc.results.queries import Result

_LENS = """
SELECT concat_ws(' · ', probe, model, task, nullif(prompt, 'default'), nullif(read_at, 'last'))
        AS subject,
    site_text(layer, site) AS site, measure, round(value, 3) AS value,
    token AS "first example's top token", reason
FROM lens NATURAL LEFT JOIN (FROM lens_tokens WHERE examples = 'first' AND rank = 1)
ORDER BY subject, measure, layer, lens.site LIMIT 80"""


def summarise(query: Callable[[str], Result]) -> Iterator[tuple[str, Result] | str]:
    yield "The logit lens:", query(_LENS).without_empty_columns()

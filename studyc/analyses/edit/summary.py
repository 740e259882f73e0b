"""The edits as they end a run in the terminal."""

from collections.abc import Callable, Iterator

from studyc.results.queries import Result

_EDITS = """
SELECT intervention, model, nullif(read_at, 'all') AS "at",
    nullif(site, 'residual') AS site, concept, probe, widths,
    roles_changed AS roles, round(no_edit, 3) AS "no edit", round(best_scale, 3) AS best,
    round(fixed_scale, 3) AS fixed, round(random_best_scale, 3) AS "random best",
    round(random_fixed_scale, 3) AS "random fixed", reason
FROM intervention_summary"""


def summarise(query: Callable[[str], Result]) -> Iterator[tuple[str, Result] | str]:
    yield "Mean errors after an edit:", query(_EDITS).without_empty_columns()

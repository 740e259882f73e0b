"""The short tables that end a run."""

from collections.abc import Callable
from functools import partial

from studyc import api
from studyc.api.running import Run
from studyc.cli.output import Format, print_result, printable, tell, warn
from studyc.results.queries import Result

_MOST_ROWS = 40
_KEYS = ("model", "task", "prompt", "read_at", "probe", "setting")
_MOST_SENTENCES = 12
_IN_ORDER = "ORDER BY min(cell) OVER (PARTITION BY model, task, concept), cell"
_VERDICTS = """
SELECT {keys} concept, layer, decodable, probe_rank AS rank,
    marked(strict_decodable, 'decodability', disputed) AS strict,
    shape || concat(' ' || listed([period, second_period])) AS shape, tier,
    marked(strict_shape, 'shape', disputed) || concat(' ' || listed(strict_periods)) AS strict,
    ownership, marked(strict_ownership, 'ownership', disputed) AS strict,
    causally_active AS active, marked(strict_causally_active, 'causal_use', disputed) AS strict,
    passes_all_four AS "all four"
FROM verdicts {where} {order} LIMIT {limit}"""
_DISPUTES = """
SELECT concat_ws(' · ', {keys} concept, 'layer ' || layer), published, strict, explanation
FROM comparisons WHERE NOT upheld AND cell IN (SELECT cell FROM verdicts {where})
{order}, claim DESC"""
_DECLINED = """
SELECT count(*) AS cells, reason FROM verdicts WHERE decodable IS NULL
GROUP BY ALL ORDER BY cells DESC, reason LIMIT 5"""
_UPHELD = """
SELECT probe, claim, published, n_cells AS cells, n_upheld AS upheld, otherwise FROM upheld"""
_CAUTIONS = """
SELECT string_agg(concat(caution, ' (', n, ')'), ', ' ORDER BY n DESC, caution)
FROM (SELECT caution, count(*) AS n FROM cautions GROUP BY ALL)"""
_FUNNEL = """
SELECT model, task, probe, n_cells AS cells, n_decodable AS decodable, n_shaped AS shape,
    n_tier_a AS "tier A", n_owned || ' of ' || n_ownership AS owned,
    n_active || ' of ' || n_intervened AS active, n_all_four AS "all four"
FROM funnel"""
_SCORES = """
SELECT subject, probe, layer, widths, nullif(test_task, task) AS "tested on",
    round(accuracy, 4) AS accuracy, round(majority_accuracy, 4) AS majority,
    round(control_accuracy, 4) AS control, round(r2, 4) AS r2, round(control_r2, 4) AS "control r2",
    converged, reason
FROM scores JOIN (SELECT trained_probe, subject, widths, featured FROM trained_summary)
    USING (trained_probe)
{where} ORDER BY trained_probe, test_task <> task, test_task"""
_EDITS = """
SELECT intervention, model, nullif(read_at, 'all') AS "at", concept, probe, widths,
    roles_changed AS roles, round(no_edit, 3) AS "no edit", round(best_scale, 3) AS best,
    round(fixed_scale, 3) AS fixed, round(random_best_scale, 3) AS "random best",
    round(random_fixed_scale, 3) AS "random fixed", reason
FROM intervention_summary"""


def print_run(run: Run) -> None:
    query = partial(api.sql, run.folder)
    for subject, message, hint in query(
        "SELECT model || ' · ' || task, message, hint FROM warnings"
    ).rows:
        warn(subject, message, hint)
    _print_verdicts(query)
    scores, title = query(_SCORES.format(where="")), None
    if len(scores.rows) > _MOST_ROWS:
        scores, title = query(_SCORES.format(where="WHERE featured")), "The best of each probe:"
    _show(scores.without_empty_columns(), title)
    _show(query(_EDITS).without_empty_columns(), "Mean errors after an edit:")
    tell(
        f"Steps computed: {run.steps_computed:,}. Cached: {run.steps_cached:,}. "
        f"Models loaded: {run.models_loaded}."
    )
    print(f"Report: {run.report}")


def _print_verdicts(query: Callable[[str], Result]) -> None:
    [(cells, *counts)] = query(
        f"SELECT count(*), {', '.join(f'count(DISTINCT {key})' for key in _KEYS)} FROM verdicts"
    ).rows
    keys = "".join(f"{key}, " for key, count in zip(_KEYS, counts, strict=True) if count > 1)
    where, title = "", None
    if cells > _MOST_ROWS:
        where = "WHERE passes_all_four"
        title = f"Cells that pass all four claims (at most {_MOST_ROWS} are shown):"
    parts = {"keys": keys, "where": where, "order": _IN_ORDER, "limit": _MOST_ROWS}
    _show(query(_VERDICTS.format_map(parts)).without_empty_columns(), title)
    if disputes := query(_DISPUTES.format_map(parts)).rows:
        print("≠ marks a strict verdict that differs from the published one:")
        for subject, published, strict, explanation in disputes[:_MOST_SENTENCES]:
            print(f"  {printable(subject)}: {published} ≠ {strict}: {explanation}.")
        if rest := len(disputes[_MOST_SENTENCES:]):
            print(f"  The report explains {rest:,} more.")
        print()
    _show(query(_DECLINED), "Cells that could not be tested:")
    _show(query(_FUNNEL))
    _show(query(_UPHELD), "Published verdicts that the strict rules uphold:")
    if cautions := query(_CAUTIONS).rows[0][0]:
        print(f"Cautions: {cautions}.\n")


def _show(result: Result, title: str | None = None) -> None:
    if result.rows:
        if title:
            print(title)
        print_result(result, Format.table)
        print()

"""The verdicts as `run --tables` prints them."""

from collections.abc import Callable, Iterator

from studyc.results.queries import Result

_MOST_ROWS = 40
_KEYS = ("model", "task", "prompt", "read_at", "site", "probe", "setting")
_MOST_SENTENCES = 12
_IN_ORDER = "ORDER BY min(cell) OVER (PARTITION BY model, task, concept), cell"
_VERDICTS = """
SELECT {keys} concept, layer, decodable, probe_rank AS rank,
    marked(strict_decodable, 'decodability', disputed) AS strict,
    shape || concat(' ' || listed([period, second_period])) AS shape,
    CASE tier WHEN 'A' THEN 'good' WHEN 'B' THEN 'weak' END AS support,
    marked(strict_shape, 'shape', disputed) || concat(' ' || listed(strict_periods)) AS strict,
    ownership, marked(strict_ownership, 'ownership', disputed) AS strict,
    causally_active AS active, marked(strict_causally_active, 'causal_use', disputed) AS strict,
    passes_all_four AS "all four"
FROM verdicts {where} {order} LIMIT {limit}"""
_DISPUTES = """
SELECT concat_ws(' · ', {keys} concept, 'layer ' || layer), published, strict, plainly(explanation)
FROM comparisons WHERE NOT upheld AND cell IN (SELECT cell FROM verdicts {where})
{order}, claim DESC"""
_DECLINED = """
SELECT count(*) AS cells, reason FROM verdicts WHERE decodable IS NULL
GROUP BY ALL ORDER BY cells DESC, reason LIMIT 5"""
_UPHELD = """
SELECT probe, claim, published AS "the paper's", n_cells AS cells, n_upheld AS upheld, otherwise
FROM upheld"""
_CAUTIONS = """
SELECT string_agg(concat(plainly(caution), ' (', n, ')'), ', ' ORDER BY n DESC, caution)
FROM (SELECT caution, count(*) AS n FROM cautions GROUP BY ALL)"""
_FUNNEL = """
SELECT model, task, probe, n_cells AS cells, n_decodable AS decodable, n_shaped AS shape,
    n_tier_a AS "well supported", n_owned || ' of ' || n_ownership AS owned,
    n_active || ' of ' || n_intervened AS active, n_all_four AS "all four"
FROM funnel"""


def summarise(query: Callable[[str], Result]) -> Iterator[tuple[str, Result] | str]:
    [(cells, *counts)] = query(
        f"SELECT count(*), {', '.join(f'count(DISTINCT {key})' for key in _KEYS)} FROM verdicts"
    ).rows
    varied = {key for key, count in zip(_KEYS, counts, strict=True) if count > 1}
    varied |= {"site" for _ in query("FROM verdicts WHERE site <> 'residual' LIMIT 1").rows}
    keys = "".join(f"{key}, " for key in _KEYS if key in varied)
    where = title = ""
    if cells > _MOST_ROWS:
        where = "WHERE passes_all_four"
        title = f"Cells that pass all four claims (at most {_MOST_ROWS} are shown):"
    parts = {"keys": keys, "where": where, "order": _IN_ORDER, "limit": _MOST_ROWS}
    yield title, query(_VERDICTS.format_map(parts)).without_empty_columns()
    if disputes := query(_DISPUTES.format_map(parts)).rows:
        yield "≠ marks a strict verdict that differs from the paper's:"
        for subject, published, strict, explanation in disputes[:_MOST_SENTENCES]:
            yield f"  {subject}: {published} ≠ {strict}: {explanation}."
        if rest := len(disputes[_MOST_SENTENCES:]):
            yield f"  The report explains {rest:,} more."
        yield ""
    yield "Cells that could not be tested:", query(_DECLINED)
    yield "", query(_FUNNEL)
    yield "The paper's verdicts that the strict rules uphold:", query(_UPHELD)
    if cautions := query(_CAUTIONS).rows[0][0]:
        yield from (f"Cautions: {cautions}.", "")

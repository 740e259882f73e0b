"""Holds a run to what its study expects of it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from studyc.core.steps import Row
from studyc.errors import UserError
from studyc.results.database import FILE_NAME, open_results
from studyc.results.queries import Results

_EARLIER = "SELECT query, arg_min(in_advance, run_id) FROM history.expectations GROUP BY query"
_MOST_OBSERVED = 500  # characters
_HINT = "write a query such as `SELECT verdict = 'yes' FROM findings WHERE claim = 'shape'`"


def check_expectation(results: Results, query: str) -> None:
    """That it is a query of these tables, whose first column is true or false."""
    try:
        [(_, kind, *_), *_] = results.query(f"DESCRIBE ({query.rstrip().rstrip(';')}\n)").rows
    except UserError as error:
        raise UserError(error.message.partition("\n")[0], _HINT) from None
    if kind != "BOOLEAN":
        raise UserError(f"its first column is a {kind}, and not true or false", _HINT)


def known_in_advance(folder: Path, expect: Mapping[str, str]) -> dict[str, bool | None]:
    """Before a run is recorded. None where nothing in the folder speaks for or against it.

    A query keeps what was said of it when it first appeared. A new one comes too late if the
    results that the folder shows already answer it.
    """
    if not expect or not (folder / FILE_NAME).exists():
        return dict.fromkeys(expect)
    with open_results(folder) as results:
        earlier = dict(results.query(_EARLIER).rows)
        return {
            name: earlier.get(query, False if _is_answered(results, query) else None)
            for name, query in expect.items()
        }


def outcome_of(results: Results, query: str) -> Row:
    try:
        rows = results.query(query).rows
    except UserError as error:
        return {"holds": False, "reason": error.message.partition("\n")[0]}
    observed = "; ".join(", ".join(map(_observed, row[1:])) for row in rows if row[1:])
    n_failing = sum(row[0] is not True for row in rows)
    reason = f"it is not true in {n_failing:,} of {len(rows):,} rows" if n_failing else None
    reason = reason if rows else "it gives no rows"
    return {
        "holds": reason is None,
        "reason": reason,
        "observed": observed[:_MOST_OBSERVED] or None,
    }


def _observed(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _is_answered(results: Results, query: str) -> bool:
    with suppress(UserError):  # no run has completed
        return any(row[0] is not None for row in results.query(query).rows)
    return False

"""Puts names and figures into words."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from studyc.core.steps import USUAL_LABELS, Row
from studyc.reporting.tables import shown

_MEASURES = {"r2": "R²", "uuas": "share of the trees' edges that are found", "kl": "KL divergence"}
_MEASURES |= {"log_probability": "log-probability", "z_score": "z-score"}
_MEASURES |= {"false_positive_rate": "false-positive rate", "cka": "CKA"}
_SHARES = (
    "accuracy",
    "balanced_accuracy",
    "uuas",
    "variance_share",
    "variance_explained",
    "own_share",
    "recall",
    "false_positive_rate",
    "active_share",
    "attention",
    "faithfulness",
)


def measure_name(measure: str | None) -> str:
    return _MEASURES.get(measure or "", (measure or "estimate").replace("_", " "))


def position_name(position: str) -> str:
    kind, _, which = position.partition(":")
    named = {
        "all": f"all tokens of {which}",
        "token": f"token {which}",
        "field": f"the field {which}",
    }
    plain = {"last": "the last token", "all": "all tokens", "mean": "the mean of all tokens"}
    return (named.get(kind) if which else plain.get(kind)) or position


def is_share(measure: str | None) -> bool:
    return measure in _SHARES


def grouped(rows: Iterable[Row], *keys: str) -> Iterator[list[Row]]:
    """Rows that agree in the keys, which must be next to each other."""
    return (list(group) for _, group in groupby(rows, lambda row: [row[key] for key in keys]))


def indexed(rows: Iterable[Row], *keys: str) -> Callable[[Row], list[Row]]:
    """A way to look up the rows that agree with another in the keys."""
    index: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        index.setdefault(tuple(row[key] for key in keys), []).append(row)
    return lambda other: index.get(tuple(other[key] for key in keys), [])


def subject(row: Row, *keys: str) -> str:
    """Some of a row's names, without those that go without saying."""
    return " · ".join(str(row[k]) for k in keys if row[k] not in (None, *USUAL_LABELS.get(k, ())))


def percent(share: float) -> str:
    return f"{shown(100.0 * share, '%')}%"


def estimate(row: Row, name: str, *, is_share: bool = False, ends: str | None = None) -> str:
    """With the interval in `{name}_low` and `{name}_high`, or in `{ends}low` and `{ends}high`."""
    form: Callable[[Any], str] = percent if is_share else shown
    low, high = (row[f"{f'{name}_' if ends is None else ends}{end}"] for end in ("low", "high"))
    return form(row[name]) + ("" if low is None else f" (95% CI {form(low)} to {form(high)})")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_words(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."

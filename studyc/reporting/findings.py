"""What a run found, in plain sentences. The report and the terminal both begin with these."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, groupby
from typing import Any, Literal

from studyc.core.registry import Plugin, plugins
from studyc.core.steps import Row
from studyc.reporting.tables import shown
from studyc.results.queries import Results

Outcome = Literal["yes", "no", "unclear"]

_USUAL = {"prompt": ("default",), "read_at": ("last", "all", "stored"), "setting": ("raw",)}
_TASKS = """
SELECT model, task, prompt, n_eligible, n_correct, n_kept, text, answer, foil
FROM accuracy JOIN (
    FROM examples
    QUALIFY row_number() OVER (PARTITION BY model, task, prompt ORDER BY kept DESC, example) = 1
) USING (model, task, prompt) ORDER BY ALL"""


@dataclass(frozen=True)
class Finding:
    """Of one concept or intervention. All of it is plain text."""

    subject: str
    answer: str
    """One short sentence."""
    outcome: Outcome
    """Whether what was looked for is there."""
    evidence: Iterable[str] = ()
    """Sentences with each size, its interval, and what it was tested against."""
    caution: str | None = None
    link: str | None = None
    """The address of its details within the report."""


def plugins_with_results(results: Results) -> list[Plugin]:
    tests = (f"EXISTS (FROM {plugin.main_table})" for plugin in plugins())
    return list(compress(plugins(), results.query(f"SELECT {', '.join(tests)}").rows[0]))


def findings_of(results: Results) -> list[Finding]:
    active = plugins_with_results(results)
    return [each for plugin in active if plugin.findings for each in plugin.findings(results)]


def tasks_of(results: Results) -> list[Row]:
    """For each model and prompt: one example, and a sentence on how well the model answers."""
    rows = results.query(_TASKS).records()
    for row in rows:
        row["score"] = None
        if row["answer"] is not None and row["n_eligible"]:
            share = percent(row["n_correct"] / row["n_eligible"])
            deed = "prefers the right answer to the wrong one in" if row["foil"] else "answers"
            of = f"{share} of the {row['n_eligible']:,} prompts of {subject(row, 'task', 'prompt')}"
            kept = (
                ""
                if row["n_kept"] == row["n_eligible"]
                else f", and {row['n_kept']:,} are analysed"
            )
            row["score"] = f"{row['model']} {deed} {of}{'' if row['foil'] else ' correctly'}{kept}."
    return rows


def grouped(rows: Iterable[Row], *keys: str) -> Iterator[list[Row]]:
    """Rows that agree in the keys, which must be next to each other."""
    return (list(own) for _, own in groupby(rows, lambda row: [row[key] for key in keys]))


def subject(row: Row, *keys: str) -> str:
    """Some of a row's names, without those that go without saying."""
    return " · ".join(str(row[k]) for k in keys if row[k] not in (None, *_USUAL.get(k, ())))


def percent(share: float) -> str:
    return f"{shown(100.0 * share, '%')}%"


def estimate(row: Row, name: str, *, is_share: bool = False, ends: str | None = None) -> str:
    """With the interval in `{name}_low` and `{name}_high`, or in `{ends}low` and `{ends}high`."""
    form: Callable[[Any], str] = percent if is_share else shown
    low, high = (row[f"{f'{name}_' if ends is None else ends}{end}"] for end in ("low", "high"))
    return form(row[name]) + ("" if low is None else f" (95% interval {form(low)} to {form(high)})")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_words(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last

"""Words the table `findings`, with which the report and the terminal both begin.

Every verdict is in that table already. Nothing here, nor any plugin's `wording`, decides one.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal

from studyc.core.registry import Plugin, plugins
from studyc.core.steps import Row
from studyc.reporting.phrases import (
    counted,
    estimate,
    in_words,
    is_share,
    measure_name,
    percent,
    sentence,
    subject,
)
from studyc.reporting.robustness import Survival
from studyc.reporting.tables import shown
from studyc.results.queries import Results
from studyc.stats.verdicts import PREREQUISITES, WITH_DROPPED

Outcome = Literal["yes", "no", "unclear"]

_ROWS = """
SELECT *, site_name(layer, site) AS place,
    (task, concept) IN (SELECT (task, concept) FROM concepts WHERE 'control' IN tags) AS is_control
FROM history.findings WHERE run_id = (SELECT run_id FROM shown_run) ORDER BY rowid"""
_SUBJECT = (
    "concept",
    "analysis",
    "through",
    "model",
    "task",
    "prompt",
    "read_at",
    "setting",
    "pool",
)
_MANY = 8  # subjects of one analysis, past which a count of them all comes first
_CLAIMS = {
    "decodable": "it is decodable",
    "shape": "it has a named shape",
    "owned": "it has a code of its own",
    "used": "it is used for the answer",
    "transfers": "it transfers to {test_task}",
    "beats_text": "it is decoded better than from the text alone",
    "detects": "it is detected at the threshold",
    "false_alarms": "it raises more false alarms than promised",
    "effect": "the change has an effect",
    "faithful": "a circuit is faithful",
}
_COUNTED = {
    "decodable": "are decodable",
    "shape": "have a named shape or period",
    "owned": "have a code of their own",
    "used": "are used for the answer",
    "transfers": "transfer",
    "beats_text": "beat the text alone",
    "detects": "are detected at the threshold",
    "false_alarms": "raise more false alarms than promised",
    "effect": "have an effect",
    "faithful": "have a faithful circuit",
}
_UNITS = {"shape": "value"}
_PRONOUN = re.compile(r"^(\w+ing )?it\b")


@dataclass(frozen=True)
class Picture:
    """One of the catalogue's figures, with its arguments."""

    figure: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    """Of one concept or intervention. All of it is plain text."""

    subject: str
    answer: str
    """The headline: one short sentence."""
    outcome: Outcome
    """Whether what was looked for is there."""
    evidence: Iterable[str] = ()
    """Sentences with each size, its interval, and what it was tested against."""
    caution: str | None = None
    link: str | None = None
    """The address of its details within the report."""
    numbers: str | None = None
    """The line under the headline. Without one, the evidence stands there."""
    other_verdicts: Iterable[str] = ()
    """Sentences on the claims that the headline leaves out."""
    pictures: Iterable[Picture] = ()
    """The report shows the first of these that has any data."""

    is_control: bool = False
    """Its concept has the tag `control`, so a yes is shown as no discovery."""

    @property
    def line(self) -> str:
        return self.numbers or " ".join(self.evidence)


@dataclass(frozen=True)
class Wording:
    """What an analysis says of one of its rows of `findings`, in place of the usual words."""

    claim: str | None = None
    """The claim as a clause, whatever its verdict: "it lies on a circle"."""
    figures: str | None = None
    """A clause with the estimate and its baseline."""
    details: tuple[str, ...] = ()
    """Further sentences, for the evidence."""
    cautions: tuple[str, ...] = ()
    """Only what changes the conclusion that a reader should draw."""
    link: str | None = None
    headline: str | None = None
    """A whole sentence, which stands in place of the claim if that is the finding's one yes."""
    numbers: str | None = None
    """Short sentences for the line under the headline; by default the figures."""
    pictures: tuple[Picture, ...] = ()
    """The first that has any data is shown; by default the estimate beside its baseline."""
    is_premise: bool = False
    """The claim was tested only because another rests on it, and so makes no headline."""


Worded = tuple[Row, Wording]


def plugins_with_results(results: Results) -> list[Plugin]:
    tests = (f"EXISTS (FROM {plugin.main_table})" for plugin in plugins())
    return list(compress(plugins(), results.query(f"SELECT {', '.join(tests)}").rows[0]))


def findings_of(results: Results) -> list[Finding]:
    rows = results.query(_ROWS).records()
    survival = Survival(results)
    findings, descriptions = list[Finding](), list[Finding]()
    for plugin in plugins_with_results(results):
        types = {kind.key for kind in (*plugin.probes, *plugin.interventions)}
        if its_rows := [row for row in rows if row["type"] in types]:
            # A `SiteIntervention` shares the table of patches, and so their wording.
            alike = (each for each in (plugin, *plugins()) if each.main_table == plugin.main_table)
            wording = next((each.wording for each in alike if each.wording), None)
            said = findings if any(row["verdict"] for row in its_rows) else descriptions
            said += _of_analyses(its_rows, wording(results) if wording else None, survival)
        findings += plugin.findings(results) if plugin.findings else ()
        rows = [row for row in rows if row["type"] not in types]
    findings += _of_analyses(rows, None, survival)  # of a plugin that this reader lacks
    return findings + descriptions


def _of_analyses(
    rows: list[Row], word: Callable[[Row], Wording] | None, survival: Survival
) -> Iterator[Finding]:
    analyses: dict[str, dict[tuple[str, ...], list[Worded]]] = {}
    for row in rows:
        key = tuple(row[name] for name in (*_SUBJECT, "qualifier"))
        worded = row, word(row) if word and row["estimate"] is not None else Wording()
        analyses.setdefault(row["analysis"], {}).setdefault(key, []).append(worded)
    for name, subjects in analyses.items():
        groups = list(subjects.values())
        if len(groups) > _MANY and any(row["verdict"] for group in groups for row, _ in group):
            yield _count(name, groups)
            groups.sort(
                key=lambda group: -sum(r["verdict"] == "yes" and not w.is_premise for r, w in group)
            )
        # What could not be measured at all has nothing to show, and comes last.
        groups.sort(key=lambda group: all(row["estimate"] is None for row, _ in group))
        yield from (_finding(group, survival) for group in groups)


def _count(analysis: str, subjects: list[list[Worded]]) -> Finding:
    rows = [row for group in subjects for row, _ in group if row["verdict"]]
    tested = Counter(row["claim"] for row in rows)
    passed = Counter(row["claim"] for row in rows if row["verdict"] == "yes")
    counts = (
        f"{passed[claim]:,} of {total:,} {_COUNTED.get(claim, f'pass “{claim}”')}"
        for claim, total in tested.items()
    )
    name = f"All {counted(len(subjects), 'finding')} of {analysis}"
    caution = "each is tested alone, and among this many some pass by chance"
    return Finding(name, f"In all, {in_words(counts)}.", "unclear", (), caution)


def _finding(worded: list[Worded], survival: Survival) -> Finding:
    verdicts = {row["claim"]: row["verdict"] for row, _ in worded}
    # A claim that rests on one without a yes would add nothing.
    said = [
        (row, wording)
        for row, wording in worded
        if verdicts.get(PREREQUISITES.get(row["claim"]), "yes") == "yes"
    ]
    tested = [(row, wording) for row, wording in said if row["verdict"]]
    described = [(row, wording) for row, wording in said if not row["verdict"]]
    asked = [(row, wording) for row, wording in tested if not wording.is_premise] or tested
    outcome, leading = _leading(asked) if asked else ("unclear", [described.pop(0)])
    first, its_words = leading[0]
    answer, *others = _answers(asked) if asked else [its_words.headline or _figures(*leading[0])]
    numbers = " ".join(
        w.numbers for _, w in leading if w.numbers and (outcome == "yes" or w is its_words)
    )
    numbers *= not _includes_dropped(first)
    others[:0] = _reasons(leading)
    others += [w.numbers for _, w in described if w.numbers]
    if outcome != "yes" and (premises := [each for each in tested if each not in asked]):
        others += _answers(premises, is_first=False)
    for row, wording in leading if asked else ():
        others += survival.sentences(row, f"That {_claim(row, wording)}" if asked[1:] else "It")
    evidence = list(_evidence([*tested, *described]))
    evidence += _reasons([each for each in tested if each not in leading])
    evidence += [detail for _, wording in said for detail in wording.details]
    # An analysis's own figures are of the kept examples, and would belie such a verdict.
    pictures = [p for row, w in leading for p in w.pictures if not _includes_dropped(row)]
    links = [
        *(wording.link for _, wording in said),
        first["best_cell"] and f"#cell={first['best_cell']}",
    ]
    return Finding(
        subject(first, *_SUBJECT),
        "Control: " * bool(first["is_control"]) + answer,
        outcome,
        evidence,
        "; ".join(_cautions(said)) or None,
        next(filter(None, links), None),
        numbers or (usual_numbers(*leading[0]) if asked else None),
        others,
        [*pictures, Picture("finding", {"finding": first["finding"]})],
        bool(first["is_control"]),
    )


def _includes_dropped(row: Row) -> bool:
    return WITH_DROPPED in (row["caution"] or "")


def _cautions(said: list[Worded]) -> list[str]:
    cautions = list[str]()
    for row, wording in said:
        for note in (*(row["caution"] or "").split("; "), *wording.cautions):
            if note not in ("", WITH_DROPPED, *cautions):
                cautions.append(f"on {row['test_task']}, {note}" if row["test_task"] else note)
    return list(dict.fromkeys(cautions))


def _leading(asked: list[Worded]) -> tuple[Outcome, list[Worded]]:
    """The claims that the headline speaks of."""
    if passed := [each for each in asked if each[0]["verdict"] == "yes"]:
        return "yes", passed
    if failed := [each for each in asked if each[0]["verdict"] == "no"]:
        return "no", failed
    return "unclear", asked[:1]


def _answers(tested: list[Worded], *, is_first: bool = True) -> Iterator[str]:
    """The yeses, the noes, and then each other verdict. The first sentence names the concept."""
    concept = tested[0][0]["concept"]
    passed = [(row, wording) for row, wording in tested if row["verdict"] == "yes"]
    failed = [_claim(row, wording) for row, wording in tested if row["verdict"] == "no"]
    parts: list[tuple[str, str]] = []
    if len(passed) == 1 and passed[0][1].headline:
        yield passed[0][1].headline
        is_first = False
    elif passed:
        has_one_place = len({row["place"] for row, _ in passed}) == 1
        clauses = [
            _claim(row, wording) + _at(row) * (not has_one_place or number == 0)
            for number, (row, wording) in enumerate(passed)
        ]
        parts.append(("", _joined(clauses, in_words)))
    if failed:
        parts.append(("there is no sign that ", _joined(failed, " or ".join)))
    for row, wording in tested:
        if row["verdict"] not in ("yes", "no"):
            parts.append(("it is inconclusive whether ", _claim(row, wording)))
    for number, (opening, clause) in enumerate(parts):
        if concept and is_first and number == 0:
            clause = _PRONOUN.sub(lambda match: f"{match[1] or ''}“{concept}”", clause)
        yield sentence(opening + clause)


def _reasons(tested: list[Worded]) -> list[str]:
    """Of verdicts that the figures alone would not explain."""
    unclear = (
        row for row, _ in tested if row["verdict"] == "inconclusive" or _includes_dropped(row)
    )
    return list(dict.fromkeys(sentence(row["reason"]) for row in unclear if row["reason"]))


def usual_numbers(row: Row, wording: Wording) -> str:
    """The estimate with its interval, its baseline and its units."""
    if row["estimate"] is None:
        return ""
    figures = _figures(row, wording, row["place"] if row["verdict"] == "yes" else None)
    return f"{figures[:-1]}; {_units(row)}." if row["n_units"] else figures


def _units(row: Row) -> str:
    return counted(row["n_units"], _UNITS.get(row["claim"], "independent unit"))


def _claim(row: Row, wording: Wording) -> str:
    usual = _CLAIMS.get(row["claim"])
    if row["claim"] == "transfers" and not row["test_task"]:
        usual = "it transfers to the model {qualifier}"
    return wording.claim or (usual.format_map(row) if usual else f"“{row['claim']}” holds")


def _joined(clauses: list[str], join: Callable[[list[str]], str]) -> str:
    return join([clauses[0], *(clause.removeprefix("it ") for clause in clauses[1:])])


def _at(row: Row) -> str:
    return f" at {row['place']}" if row["place"] else ""


def _evidence(claims: list[Worded]) -> Iterator[str]:
    """A place or a count of units is said only where it differs from the one before."""
    place = units = None
    for row, wording in claims:
        if row["estimate"] is not None:
            yield _figures(row, wording, place)
            place = row["place"]
            if row["verdict"] and row["n_units"] not in (None, units):
                units = row["n_units"]
                yield f"That rests on {_units(row)}."


def _figures(row: Row, wording: Wording, known_place: str | None = None) -> str:
    if row["estimate"] is None:
        return sentence(f"“{row['claim']}” has no figure")
    in_percent = is_share(row["measure"])
    form = percent if in_percent else shown
    value = estimate(row, "estimate", is_share=in_percent, ends="")
    figures = f"the {measure_name(row['measure'])} is {value}"
    if row["baseline"] is not None:
        figures += f", against {form(row['baseline'])} for {row['baseline_name']}"
        figures += " on average" * row["baseline_name"].endswith("shuffled labels")
    if row["claim"] == "beats_text" and row["baseline"] is not None:
        decoded = f"{form(row['estimate'])} from the activations"
        return sentence(f"{row['baseline_name']} gets {form(row['baseline'])}, against {decoded}")
    figures = wording.figures or figures
    figures += ", with the dropped examples put back" * _includes_dropped(row)
    if row["test_task"]:
        return sentence(f"on {row['test_task']}, {figures}")
    if row["place"] in (None, known_place):
        return sentence(figures)
    among = f", one of {row['n_tried']:,} places tried" if (row["n_tried"] or 0) > 1 else ""
    return sentence(f"at {row['place']}{among}, {figures}")

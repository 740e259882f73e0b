"""Sets a variant's evidence beside each finding of the study as written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from studyc.core.steps import Artifact, Context, Row, Step
from studyc.stats.verdicts import Evidence, Judgement, judge_claims
from studyc.steps.judging import ASKED, PLACE, SUBJECT, Claims, SignificantSite

_RISE_WITH_THE_ANSWER = (
    "logit_difference",
    "log_probability",
    "probability_difference",
    "accuracy",
)
_MOST_SITES = 1000
_UNMATCHED = "the variant has no such finding"
_NOT_RECHECKED = "the variant tested only stronger places with the examples that `keep` dropped"


class CompareVariant(Step):
    kind = "robustness"

    as_written: Claims
    varied: Claims
    twins: tuple[str, ...]
    """The models that the variant leaves untrained, in which a yes should vanish."""
    effect_sign: int
    """−1 if the variant turns the sign of the analysis's effects."""

    def compute(self, context: Context) -> Artifact:
        written, varied = (each.by_subject(context) for each in (self.as_written, self.varied))
        found, own = _judged(written), _judged(varied)
        matches = _matches(found, own)
        asked = _flattened(self.varied.by_subject(context, ASKED))
        places_of = {
            matches[name]: each.evidence.labels
            for name, each in found.items()
            if name in matches and each.verdict in ("yes", None)
        }
        there = _judged(
            [
                {
                    name: _at([*asked.get(name, ()), *places], places_of[name])
                    if name in places_of
                    else places
                    for name, places in claims.items()
                }
                for claims in varied
            ]
        )
        before, after = _flattened(written), _flattened(varied)
        sites, varied_sites = (
            each.significant_sites(context) for each in (self.as_written, self.varied)
        )
        tables: dict[str, list[Row]] = {"robustness": [], "robust_sites": []}
        for name, finding in found.items():
            row: Row = {
                "finding": name,
                "is_control": finding.evidence.labels.get("model") in self.twins,
            }
            if (match := matches.get(name)) is None:
                tables["robustness"].append(row | {"is_affected": True, "reason": _UNMATCHED})
                continue
            # A twin can match even a perfect score, which is just what it is there to show.
            row["is_affected"] = row["is_control"] or _figures(before[name]) != _figures(
                after[match]
            )
            row |= self._compared(finding, there[match], own[match], is_control=row["is_control"])
            tables["robustness"].append(row if row["is_affected"] else row | {"agrees": None})
            if row["is_affected"] and not row["is_control"] and finding.verdict == "yes":
                sign = self._relative_sign(finding.evidence, own[match].evidence)
                rows = _surviving(sites.get(name, ()), varied_sites.get(match, ()), sign)
                tables["robust_sites"] += [{"finding": name, **each} for each in rows]
        return Artifact(tables=tables)

    def _compared(
        self, finding: Judgement, there: Judgement, own: Judgement, *, is_control: bool
    ) -> Row:
        row, own_row = self.varied.row_of(there), self.varied.row_of(own)
        columns = ("verdict", "measure", "estimate", "low", "high", "reason")
        compared = {column: row.get(column) for column in columns}
        compared |= {
            f"own_{name}": own_row.get(name)
            for name in ("verdict", "estimate", "layer", "site", "position")
        }
        place = _place(self.as_written.row_of(finding))
        compared |= {"is_at_place": _place(row) == place, "moved": _place(own_row) != place}
        if finding.verdict is None or (is_control and finding.verdict != "yes"):
            return compared
        if finding.verdict != "yes":
            return compared | {"agrees": there.verdict != "yes"}
        if there.evidence.lacks_recheck:
            return compared | {"verdict": "inconclusive", "reason": _NOT_RECHECKED}
        sign = self._relative_sign(finding.evidence, there.evidence)
        is_reversed = sign * finding.evidence.sign * there.evidence.sign < 0
        if there.verdict == "yes" and is_reversed:
            compared["reason"] = "the effect has the other sign"
        holds = there.verdict == "yes" and not is_reversed
        return compared | {"agrees": holds != is_control}

    def _relative_sign(self, written: Evidence, varied: Evidence) -> int:
        """Of the variant's estimate, if it says the same. 0 where the signs cannot be compared."""
        if "kl" in (written.measure, varied.measure):
            return 0
        if written.measure == varied.measure:
            return self.effect_sign
        return self.effect_sign * _orientation(written.measure) * _orientation(varied.measure)


def _orientation(measure: str | None) -> int:
    return -1 if str(measure).startswith("loss") else int(measure in _RISE_WITH_THE_ANSWER)


def _flattened(subjects: Sequence[Mapping[str, list[Evidence]]]) -> dict[str, list[Evidence]]:
    return {name: places for claims in subjects for name, places in claims.items()}


def _judged(subjects: Sequence[Mapping[str, list[Evidence]]]) -> dict[str, Judgement]:
    pairs = (zip(claims, judge_claims(claims.values()), strict=True) for claims in subjects)
    return {name: judgement for of_subject in pairs for name, judgement in of_subject}


def _matches(found: Mapping[str, Judgement], own: Mapping[str, Judgement]) -> dict[str, str]:
    """The variant's id for each finding. An id changes with a measure, a position or a name."""
    matches = {name: name for name in found if name in own}
    new = [name for name in own if name not in found]

    def likeness(first: Evidence, second: Evidence) -> int:
        keys = (*SUBJECT, "test_task", "qualifier")
        alike = {key for key in keys if first.labels.get(key) == second.labels.get(key)}
        return len(alike) * (first.claim == second.claim and {"concept", "task"} <= alike)

    for name in (name for name in found if name not in own):
        scores = [likeness(found[name].evidence, own[other].evidence) for other in new]
        if (best := max(scores, default=0)) and scores.count(best) == 1:
            matches[name] = new[scores.index(best)]
    return matches


def _at(places: list[Evidence], labels: Mapping[str, object]) -> list[Evidence]:
    """The evidence at that place, or else all that agrees with it as far as any does."""
    is_exact = True
    for key in PLACE:
        alike = [each for each in places if each.labels.get(key) == labels.get(key)]
        is_exact &= bool(alike)
        places = alike or places
    return [replace(places[0], n_places=1)] if is_exact else places


def _place(row: Row) -> list[object]:
    return [row.get(key) for key in PLACE]


def _figures(places: list[Evidence]) -> str:
    """Cells are numbered anew in a variant. As text, one NaN equals another."""
    keys = (*PLACE, "digest")
    return repr([(replace(each, labels={}), *map(each.labels.get, keys)) for each in places])


def _surviving(
    written: Sequence[SignificantSite], varied: Sequence[SignificantSite], sign: int
) -> Iterator[Row]:
    estimates = {tuple(_place(dict(site.labels))): site.estimate for site in varied}
    shown = sorted(
        (site for site in written if site.is_shown), key=lambda site: -abs(site.estimate)
    )
    for site in shown[:_MOST_SITES]:
        estimate = estimates.get(tuple(_place(dict(site.labels))))
        row = {key: site.labels.get(key) for key in ("layer", "site", "position")}
        holds = estimate is not None and sign * estimate * site.estimate >= 0
        yield row | {"written_estimate": site.estimate, "holds": holds}

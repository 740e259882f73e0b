"""Sets a variant's evidence beside each finding of the study as written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from studyc.core.steps import Artifact, Context, Row, Step
from studyc.stats.verdicts import PREREQUISITES, UNITS_FOR_A_YES, Evidence, Judgement, judge_claims
from studyc.steps.judging import ASKED, PLACE, SUBJECT, AnalysisClaims, SignificantSite

_RISING = ("logit_difference", "log_probability", "probability_difference", "accuracy")
"""The measures that rise as the answer gets likelier."""
_MOST_SITES = 1000
_UNMATCHED = "the variant has no such finding"
_NOT_RECHECKED = "the variant tested only stronger places with the examples that `keep` dropped"


@dataclass(frozen=True)
class _Finding:
    judgement: Judgement
    places: list[Evidence]
    asked: list[Evidence]
    """In a variant, at the study's own places."""
    premise: list[Evidence]
    """The places of the claim that it rests on, if any."""
    sites: list[SignificantSite]

    @property
    def labels(self) -> Mapping[str, Any]:
        return self.judgement.evidence.labels

    @property
    def figures(self) -> str:
        """Without the cells' numbers, which a variant changes. As text, one NaN equals another."""
        keys = (*PLACE, "digest")
        return repr(
            [(replace(each, labels={}), *map(each.labels.get, keys)) for each in self.places]
        )

    def judged_at(self, labels: Mapping[str, Any]) -> Judgement | None:
        """None if it lacks that place. A site that has just one position is taken there."""
        places = [*self.asked, *self.places]
        at_site = [each for each in places if _place(each.labels)[1:] == _place(labels)[1:]]
        there = [each for each in at_site if _place(each.labels) == _place(labels)]
        if not there and len({_place(each.labels) for each in at_site}) != 1:
            return None
        evidence = replace((there or at_site)[0], n_places=1)
        return judge_claims(filter(None, ([evidence], self.premise)))[0]


def _findings(claims: AnalysisClaims, context: Context) -> dict[str, _Finding]:
    asked = {k: v for subject in claims.by_subject(context, ASKED) for k, v in subject.items()}
    sites = claims.significant_sites(context)
    findings = {}
    for subject in claims.by_subject(context):
        by_claim = {places[0].claim: places for places in subject.values()}
        for name, judgement in zip(subject, judge_claims(subject.values()), strict=True):
            premise = by_claim.get(PREREQUISITES.get(judgement.evidence.claim, ""), [])
            findings[name] = _Finding(
                judgement, subject[name], asked.get(name, []), premise, sites.get(name, [])
            )
    return findings


class CompareVariant(Step):
    kind = "robustness"

    as_written: AnalysisClaims
    varied: AnalysisClaims
    twins: tuple[str, ...]
    """The models that the variant leaves untrained, in which a yes should vanish."""
    effect_sign: int
    """−1 if the variant turns the sign of the analysis's effects."""

    def compute(self, context: Context) -> Artifact:
        written, varied = (_findings(each, context) for each in (self.as_written, self.varied))
        renamed = [finding for name, finding in varied.items() if name not in written]
        tables: dict[str, list[Row]] = {"robustness": [], "robust_sites": []}
        for name, finding in written.items():
            labels = {"finding": name, "is_control": self._is_control(finding)}
            if not (others := [varied[name]] if name in varied else _likest(finding, renamed)):
                tables["robustness"].append(labels | {"is_affected": True, "reason": _UNMATCHED})
                continue
            # Of several, as when one prompt has become two, any that disagrees is shown.
            compared = [(self._compared(finding, other), other) for other in others]
            row, other = min(compared, key=lambda pair: pair[0].get("agrees") is not False)
            tables["robustness"].append(labels | row)
            if row["is_affected"] and not self.twins and finding.judgement.verdict == "yes":
                sign = self._relative_sign(finding.judgement.evidence, other.judgement.evidence)
                rows = _surviving(finding.sites, other.sites, sign)
                tables["robust_sites"] += [{"finding": name, **each} for each in rows]
        return Artifact(tables=tables)

    def _is_control(self, finding: _Finding) -> bool:
        is_transfer = finding.judgement.evidence.claim == "transfers"
        models = finding.labels.get("model"), is_transfer and finding.labels.get("qualifier")
        return any(model in self.twins for model in models)

    def _compared(self, finding: _Finding, other: _Finding) -> Row:
        written, own = finding.judgement, other.judgement
        has_place = written.verdict in ("yes", None)
        at_place = other.judged_at(finding.labels) if has_place else None
        there = at_place or own
        row, best_row = self.varied.row_of(there), self.varied.row_of(own)
        compared = {
            key: row.get(key) for key in ("verdict", "measure", "estimate", "low", "high", "reason")
        }
        compared |= {
            f"best_{key}": best_row.get(key)
            for key in ("verdict", "estimate", "layer", "site", "position")
        }
        compared |= {
            "is_at_place": at_place is not None,
            "moved": _place(other.labels) != _place(finding.labels),
        }
        # A twin can match even a perfect score, and says nothing of another model's findings.
        is_control = self._is_control(finding)
        compared["is_affected"] = is_control if self.twins else finding.figures != other.figures
        if compared["is_affected"] and written.verdict:
            compared |= self._agreement(written, there, is_control=is_control)
        return compared

    def _agreement(self, written: Judgement, there: Judgement, *, is_control: bool) -> Row:
        if written.verdict != "yes":
            return {} if is_control else {"agrees": there.verdict != "yes"}
        if there.evidence.lacks_recheck:
            return {"verdict": "inconclusive", "reason": _NOT_RECHECKED}
        if is_control and (there.evidence.n_units or 0) < UNITS_FOR_A_YES:
            return {}
        sign = self._relative_sign(written.evidence, there.evidence)
        if there.verdict == "yes" and sign * written.evidence.sign * there.evidence.sign < 0:
            return {"agrees": is_control, "reason": "the effect has the other sign"}
        return {"agrees": (there.verdict == "yes") != is_control}

    def _relative_sign(self, written: Evidence, varied: Evidence) -> int:
        """Of the variant's estimate, if it says the same. 0 where the signs cannot be compared."""
        if "kl" in (written.measure, varied.measure):
            return 0
        if written.measure == varied.measure:
            return self.effect_sign
        return self.effect_sign * _orientation(written.measure) * _orientation(varied.measure)


def _orientation(measure: str | None) -> int:
    return -1 if str(measure).startswith("loss") else int(measure in _RISING)


def _likest(finding: _Finding, others: Sequence[_Finding]) -> list[_Finding]:
    """A finding's id changes with its measure, its position or the name of its prompt."""

    def likeness(other: _Finding) -> int:
        keys = (*SUBJECT, "test_task", "qualifier")
        alike = {key for key in keys if finding.labels.get(key) == other.labels.get(key)}
        is_same_claim = finding.judgement.evidence.claim == other.judgement.evidence.claim
        return len(alike) * (is_same_claim and {"concept", "task"} <= alike)

    best = max(map(likeness, others), default=0)
    return [other for other in others if best and likeness(other) == best]


def _place(labels: Mapping[str, Any]) -> tuple[Any, ...]:
    """The position comes first."""
    rest = (labels.get(key) for key in PLACE if key != "position")
    return labels.get("anchor") or labels.get("position"), *rest


def _surviving(
    written: Sequence[SignificantSite], varied: Sequence[SignificantSite], sign: int
) -> Iterator[Row]:
    by_place = {_place(site.labels): site for site in varied}
    shown = sorted(
        (site for site in written if site.is_shown), key=lambda site: -abs(site.estimate)
    )
    for site in shown[:_MOST_SITES]:
        other = by_place.get(_place(site.labels))
        product = (
            other and sign * site.estimate * site.orientation * other.estimate * other.orientation
        )
        row = {key: site.labels.get(key) for key in ("layer", "site", "position")}
        yield row | {
            "written_estimate": site.estimate,
            "holds": product is not None and product >= 0,
        }

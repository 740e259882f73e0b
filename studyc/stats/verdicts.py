"""The one rule by which evidence becomes a verdict. An analysis only supplies the evidence.

A claim gets `yes` where it beats every baseline and control, on enough units, also with the
examples that `keep` dropped. The place is the one that validation chose, or else the tests are
corrected for all places tried. It gets `no` where enough units rule out a large lead at every such
place, and `inconclusive` otherwise.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from studyc.stats.comparisons import LEVEL, Comparison
from studyc.stats.intervals import Estimate

Verdict = Literal["yes", "no", "inconclusive"]

UNITS_FOR_A_YES, UNITS_FOR_A_NO = 5, 10
PREREQUISITES = dict.fromkeys(("owned", "used", "transfers", "beats_text", "detects"), "decodable")
"""A claim is `yes` only if this other one is, where the same analysis tests both."""
WITH_DROPPED = "these figures include the examples that `keep` dropped"
_MOST_RECHECKED = 3
_NOT_RECHECKED = Comparison("a test with the dropped examples", None, 1.0, True)


@dataclass(frozen=True)
class Evidence:
    """What was measured for one claim at one place, such as a layer."""

    claim: str
    measure: str | None = None
    estimate: Estimate | None = None
    n_units: int | None = None
    comparisons: tuple[Comparison, ...] = ()
    """All must be passed. Evidence with none is a description, which gets no verdict."""
    sign: float = 1
    """−1 where the claim is that the estimate lies below its baselines."""
    obstacle: str | None = None
    """Why nothing could be tested."""
    doubt: str | None = None
    """Why passing the tests would not establish the claim."""
    cautions: tuple[str, ...] = ()
    validation_loss: float | None = None
    """If it is given, the place with the least is the only one that is tested."""
    strength: float = 0
    """Otherwise the strongest of the places that pass is reported."""
    with_dropped: "Evidence | None" = None
    """The same, with the examples that `keep` dropped put back."""
    n_places: int = 1
    """More than 1 if it also stands for weaker places that have no evidence of their own."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Columns of `findings`, such as `layer`, that the plan does not give."""

    @property
    def p_value(self) -> float:
        """The claim needs every test, so the weakest one counts."""
        if self.obstacle or not self.comparisons or (self.n_units or 0) < UNITS_FOR_A_YES:
            return 1.0
        weakest = max(comparison.p_value for comparison in self.comparisons)
        return max(weakest, self.with_dropped.p_value) if self.with_dropped else weakest

    @property
    def baseline(self) -> Comparison | None:
        """The strongest."""
        valued = [each for each in self.comparisons if each.value is not None]
        strongest = max(valued, key=lambda each: self.sign * (each.value or 0), default=None)
        return strongest or next(iter(self.comparisons), None)

    @property
    def lacks_recheck(self) -> bool:
        return _NOT_RECHECKED in self.comparisons

    def requiring(self, *comparisons: Comparison) -> "Evidence":
        """With more tests to pass."""
        return replace(self, comparisons=(*self.comparisons, *comparisons))

    def as_row(self) -> dict[str, Any]:
        """For the table `_evidence` of a step's artifact."""
        return asdict(self)

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Evidence":
        nested: dict[str, Any] = {
            "estimate": row["estimate"] and Estimate(*row["estimate"]),
            "comparisons": tuple(Comparison(**each) for each in row["comparisons"]),
            "cautions": tuple(row["cautions"]),
            "with_dropped": row["with_dropped"] and cls.of_row(row["with_dropped"]),
        }
        return cls(**{**row, **nested})


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict | None
    evidence: Evidence
    """The one whose figures are reported."""
    n_tried: int
    reason: str | None = None
    """Why the verdict is not `yes`."""


def judge_claims(claims: Iterable[Sequence[Evidence]]) -> list[Judgement]:
    """Of one subject, such as a concept under a probe, from each claim's places."""
    judged = list(map(judge, claims))
    verdicts = {each.evidence.claim: each.verdict for each in judged}
    for index, judgement in enumerate(judged):
        needed = PREREQUISITES.get(judgement.evidence.claim)
        if needed in verdicts and verdicts[needed] != "yes":
            reason = f"the concept is not shown to be {needed}"
            judged[index] = replace(judgement, verdict=verdicts[needed], reason=reason)
    return judged


def judge(places: Sequence[Evidence]) -> Judgement:
    n_tried = sum(place.n_places for place in places)
    if validated := [place for place in places if place.validation_loss is not None]:
        chosen = min(validated, key=lambda place: place.validation_loss or 0)
        comparisons = (
            replace(each, p_value=min(1, each.p_value * n_tried)) if each.is_of_the_place else each
            for each in chosen.comparisons
        )
        places = [replace(chosen, comparisons=tuple(comparisons))]
    if not (tested := [place for place in places if not place.obstacle]):
        return Judgement("inconclusive", places[0], n_tried, places[0].obstacle)
    tested.sort(key=lambda place: -place.strength)
    if not any(place.comparisons for place in tested):
        return Judgement(None, tested[0], n_tried)

    level = _corrected_level(tested)
    passing = [place for place in tested if place.p_value <= level]
    if sound := [place for place in passing if not place.doubt]:
        return Judgement("yes", sound[0], n_tried)
    if passing:
        return Judgement("inconclusive", passing[0], n_tried, passing[0].doubt)
    undecided = [place for place in tested if not _is_ruled_out(_weaker(place))]
    shown = (undecided or tested)[0]
    return Judgement(
        "inconclusive" if undecided else "no", _weaker(shown), n_tried, _why_not(shown)
    )


def with_rechecks(places: Sequence[Evidence], recheck: Callable[[int], Evidence]) -> list[Evidence]:
    """Puts the dropped examples back at the few strongest places only, for a costly analysis.

    `recheck` is given a place's index. Any other place that passed then counts as untested.
    """
    passing = [index for index, place in enumerate(places) if place.p_value <= LEVEL]
    passing.sort(key=lambda index: -places[index].strength)
    checked = list(places)
    for rank, index in enumerate(passing):
        if rank < _MOST_RECHECKED:
            checked[index] = replace(places[index], with_dropped=recheck(index))
        else:
            checked[index] = not_rechecked(places[index])
    return checked


def not_rechecked(place: Evidence) -> Evidence:
    """It cannot pass, but it still counts in the correction for the search."""
    return place.requiring(_NOT_RECHECKED)


def _corrected_level(places: Sequence[Evidence]) -> float:
    """Benjamini and Hochberg's. Any place passes it just when Simes's test of them all does."""
    count = sum(place.n_places for place in places)
    ranked = enumerate(sorted(place.p_value for place in places), start=1)
    return max((p for rank, p in ranked if p * count <= LEVEL * rank), default=-1.0)


def _weaker(place: Evidence) -> Evidence:
    """What was measured with the dropped examples, if the claim fails there."""
    other = place.with_dropped
    if other is None or other.obstacle or other.p_value <= LEVEL:
        return place
    return replace(other, labels=place.labels, cautions=(WITH_DROPPED, *place.cautions))


def _is_ruled_out(place: Evidence) -> bool:
    is_decisive = any(comparison.is_decisive for comparison in place.comparisons)
    return is_decisive and (place.n_units or 0) >= UNITS_FOR_A_NO


def _why_not(place: Evidence) -> str:
    if (count := place.n_units or 0) < UNITS_FOR_A_YES:
        return f"the test has only {count} independent unit{'s' * (count != 1)}"
    if failed := [each for each in place.comparisons if each.p_value > LEVEL]:
        return failed[0].failure or f"it is not shown to beat {failed[0].name}"
    if place.with_dropped and place.with_dropped.p_value > LEVEL:
        return "it is not shown to hold once the examples that `keep` dropped are put back"
    return "it does not survive the correction for the number of places tried"

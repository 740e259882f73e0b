"""Picks the effects of a sweep that a researcher would report, and states their evidence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from studyc.core.steps import Row
from studyc.stats.comparisons import Comparison, large_effect
from studyc.stats.effects import NO_CHANGE, of_yes_or_no
from studyc.stats.intervals import Estimate
from studyc.stats.verdicts import Evidence, not_rechecked

_LEADERS = 5
_BY_CONSTRUCTION = (
    "this site holds all that the change could carry, so its effect is by construction"
)


@dataclass(frozen=True)
class Tried:
    """One site and position of a sweep, under one measure."""

    row: Row
    """Its row of `intervention_effects`."""
    trial: str
    is_illusory: bool
    is_by_construction: bool
    goes_against: bool
    """Whether a patch moves the answer the other way than swapping the whole prompt does."""
    controls: Callable[[float], tuple[Comparison, ...]]
    """Its other tests, given the effect's sign."""
    damage: str | None = None
    """How the change breaks the generated text, if it does."""
    anchor: str | None = None
    """What stands for its position in a variant, whose tokens may be numbered otherwise."""
    is_yes_or_no: bool = False
    """Whether its measure is."""

    @property
    def labels(self) -> Row:
        return labels_of(self.row) | {"qualifier": self.row["measure"], "anchor": self.anchor}

    @property
    def doubt(self) -> str | None:
        if self.damage:
            return self.damage
        if self.is_illusory:
            return "the effect may be an illusion"
        return "the effect was only estimated" if self.row["method"] == "gradient" else None

    @property
    def reach(self) -> float:
        """The largest size that its interval allows."""
        ends = (self.row.get(f"effect_{end}", float("inf")) for end in ("low", "high"))
        return float(max(map(abs, ends)))


def headline_rows(tried: Sequence[Tried], *, has_controls: bool) -> Iterator[Row]:
    """Rows of `_headlines`: the leading significant effects, and two that stand for the rest."""
    ranked = sorted(tried, key=_precedence, reverse=True)
    leaders = [each for each in ranked[:_LEADERS] if each.row["significant"]]
    rest = ranked[len(leaders) :]
    shown = [*leaders, *rest[:1]]
    if rest and (widest := max(rest, key=lambda each: each.reach)) is not rest[0]:
        shown.append(widest)
    for rank, each in enumerate(shown):
        evidence = replace(_evidence(each), strength=-rank)
        is_leader = rank < len(leaders)
        if each.row["measure"] == "kl" and not has_controls:  # any change at all raises it
            evidence = replace(evidence, comparisons=())
            is_leader = False
        elif each.row["significant"] and not is_leader:
            evidence = not_rechecked(evidence)
        if each is shown[-1]:
            evidence = replace(evidence, n_places=1 + len(tried) - len(shown))
        place = {"trial": each.trial, "position": each.row["position"]}
        yield place | {"is_leader": is_leader, "evidence": evidence.as_row()}


def asked_rows(tried: Sequence[Tried], findings: Sequence[Row]) -> Iterator[Row]:
    """In a variant, further such rows: at the sites of the study's findings, wherever they rank."""
    sites = {(finding["layer"], finding["site"]) for finding in findings}
    for each in tried:
        if (each.row["layer"], each.row["site"]) in sites:
            place = {"trial": each.trial, "position": each.row["position"], "is_asked": True}
            yield place | {
                "is_leader": each.row["significant"],
                "evidence": _evidence(each).as_row(),
            }


def labels_of(row: Row) -> Row:
    """Those of a finding, from a row of `intervention_effects`."""
    keys: tuple[str, ...] = (
        "model",
        "task",
        "prompt",
        "concept",
        "widths",
        "layer",
        "site",
        "position",
        "scale",
    )
    keys += ("source_layer",)
    return {key: row.get(key) for key in keys} | {"through": row["probe"]}


def _precedence(tried: Tried) -> tuple[float, ...]:
    is_significant = tried.row["significant"]
    is_sound = is_significant and not tried.doubt
    is_toward = is_significant and not tried.goes_against
    size = abs(tried.row["effect"])
    return is_significant, is_sound, not tried.is_by_construction, is_toward, size


def _evidence(tried: Tried) -> Evidence:
    row = tried.row
    measure = tried.row["measure"]
    sign = -1 if row["effect"] < 0 else 1
    # `significant` is already corrected for the search, by a bootstrap of the largest statistic.
    change = Comparison(
        NO_CHANGE,
        0.0,
        0.0 if row["significant"] else 1.0,
        tried.reach < large_effect(measure),
        "no effect differs from zero after correcting for their number",
    )
    cautions = [*filter(None, (row["caution"] or "").split("; "))]
    evidence = Evidence(
        "effect",
        measure,
        Estimate(row["effect"], row.get("effect_low"), row.get("effect_high")),
        row["n_units"],
        (change, *tried.controls(sign)),
        sign,
        doubt=tried.doubt,
        cautions=(*cautions, *[_BY_CONSTRUCTION] * tried.is_by_construction),
        labels=tried.labels,
    )
    return of_yes_or_no(evidence) if tried.is_yes_or_no else evidence

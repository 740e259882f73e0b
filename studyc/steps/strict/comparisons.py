"""Sets a cell's strict verdicts beside its published ones, and says why they differ."""

from collections.abc import Iterator

from studyc.steps.base import Artifact, Row

_UNNAMED = ("smooth", "unordered")


def strict_columns(shape: Artifact, ownership: Artifact, causal_use: Artifact) -> Row:
    periods = shape.tables.get("strict_period_evidence")
    return {
        "strict_shape": _chosen(shape).get("account"),
        "strict_periods": None if periods is None else [row["period"] for row in periods],
        "strict_ownership": ownership.row("strict_removals").get("verdict"),
        "strict_causally_active": causal_use.row("strict_effects").get("active"),
    }


def compare(
    published: Row, shape: Artifact, ownership: Artifact, causal_use: Artifact
) -> Iterator[Row]:
    """A row for each claim that has both verdicts."""
    if chosen := _chosen(shape):
        named, strict = published.get("shape"), chosen["account"]
        agree = named == strict or (named is None and strict in _UNNAMED)
        yield _row("shape", named or "none", strict, None if agree else _of_shapes(named, shape))
    if (owned := published.get("ownership")) and (removal := ownership.row("strict_removals")):
        cause = ownership.reason or (
            f"{removal['own_share']:.0%} of the code lies outside the related concepts' subspaces"
        )
        yield _row(
            "ownership", owned, removal["verdict"], None if owned == removal["verdict"] else cause
        )
    active, harm = published.get("causally_active"), causal_use.row("strict_effects")
    if active is not None and harm:
        cause = (
            "ablation changes the answer's log-probability by {log_probability_change:.2f}, and "
            "random shifts of the same length by {control_change:.2f} "
            "(the difference is {excess_low:.2f} to {excess_high:.2f})"
        ).format_map(harm)
        was, now = ("active" if each else "inactive" for each in (active, harm["active"]))
        yield _row("causal_use", was, now, None if was == now else cause)


def _row(claim: str, published: str, strict: str, explanation: str | None) -> Row:
    verdicts = {"claim": claim, "published": published, "strict": strict}
    return verdicts | {"upheld": explanation is None, "explanation": explanation}


def _chosen(shape: Artifact) -> Row:
    return next((row for row in shape.tables.get("strict_shape_evidence", ()) if row["chosen"]), {})


def _of_shapes(published: str | None, shape: Artifact) -> str:
    chosen = _chosen(shape)
    name, share = chosen["account"], f"{chosen['variance_share']:.0%} of the centroids' variance"
    if name in _UNNAMED:
        rival = "a smooth curve explains" if name == "smooth" else "values in no order explain"
        cause = f"{rival} the centroids about as well as the {published}, or better"
        periods = ", ".join(
            f"{row['period']:.3g}" for row in shape.tables["strict_period_evidence"]
        )
        return f"{cause}; the periods beside that are {periods}" if periods else cause
    if published is None:
        cause = "the baseline contains it" if name == "line" else "the published rule selects none"
        return f"a {name} explains {share}, but {cause}"
    return f"once each value may deviate, the evidence is for a {name}, with {share}"

"""Says whether a finding survives the study's variants."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.phrases import counted, in_words, indexed, position_name
from studyc.results.queries import Results

_VARIANTS = """
SELECT *, site_name(best_layer, best_site) AS best_place
FROM robustness JOIN variants USING (variant, key, value) WHERE is_affected ORDER BY variant"""
_SITES = """
SELECT *, site_name(layer, site) AS place, count(DISTINCT position) OVER (PARTITION BY finding) > 1 AS has_positions
FROM surviving_sites ORDER BY abs(estimate) DESC, layer, site"""
_MOST_NAMED = 3


class Survival:
    def __init__(self, results: Results) -> None:
        self._variants = indexed(results.query(_VARIANTS).records(), "finding")
        self._sites = indexed(results.query(_SITES).records(), "finding")
        self._errors = dict(results.query("SELECT variant, error FROM variants").rows)

    def sentences(self, finding: Row, subject: str) -> Iterator[str]:
        """`subject` begins the first of them, as "It" does."""
        if not self._errors:
            return
        rows = self._variants(finding)
        variants = [row for row in rows if not row["is_control"] and row["agrees"] is not None]
        against = [row for row in variants if not row["agrees"]]
        failed = {number for number, error in self._errors.items() if error}
        failed -= {row["variant"] for row in rows}
        n_left = len(failed) + sum(not row["is_control"] and row["agrees"] is None for row in rows)
        among = counted(len(variants), "variant") + f" ({n_left:,} more could not test it)" * bool(
            n_left
        )
        if not variants:
            yield f"{subject} is tested by {among}."
        elif finding["verdict"] != "yes":
            where = f", with {_causes(against, variants)}" if against else ""
            yield f"{subject} is found in {len(against) or 'none'} of {among}{where}."
        else:
            but = f", but not with {_causes(against, variants)}" if against else ""
            yield f"{subject} holds in {len(variants) - len(against):,} of {among}{but}."
        if finding["verdict"] == "yes":
            yield from _moves(finding, variants)
            yield from dict.fromkeys(_in_twin(row) for row in rows if row["is_control"])
        if sites := self._sites(finding):
            surviving = [_place(site) for site in sites if site["survives"]]
            named = f": {_named(surviving)}" if surviving else ""
            kind = "significant edge" if finding["claim"] == "faithful" else "significant site"
            yield f"Of {counted(len(sites), kind)}, {len(surviving):,} survive{'s' * (len(surviving) == 1)} every variant{named}."


def _moves(finding: Row, variants: list[Row]) -> Iterator[str]:
    places = [
        position_name(row["best_position"])
        if row["best_place"] == finding["place"] and row["best_position"]
        else row["best_place"]
        for row in variants
        if row["moved"] and row["best_verdict"] == "yes"
    ]
    if places:
        yield f"In {len(places):,} the best place is another: {_named(list(dict.fromkeys(places)))}."


def _in_twin(row: Row) -> str:
    if row["agrees"] is None:
        return "It could not be tested in an untrained twin."
    if not row["agrees"]:
        return "An untrained twin shows it too."
    elsewhere = f", which has a yes of its own at {row['best_place']}" * (
        row["best_verdict"] == "yes"
    )
    outcome = "vanishes" if row["verdict"] == "no" else "is not shown"
    return f"It {outcome} in an untrained twin{elsewhere}."


def _causes(against: list[Row], variants: list[Row]) -> str:
    """A choice is named alone if every variant that makes it disagrees."""
    harmless = {choice for row in variants if row["agrees"] for choice in row["choices"]}
    causes = (
        ", ".join(c for c in row["choices"] if c not in harmless) or row["name"] for row in against
    )
    return _named([f"“{cause}”" for cause in dict.fromkeys(causes)]).replace("” and “", "” or “")


def _named(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return in_words([*names[:_MOST_NAMED], f"{rest:,} more"] if rest > 1 else names)


def _place(site: Row) -> str:
    at = f" at {position_name(site['position'])}" if site["has_positions"] else ""
    return f"{site['place']}{at}"

"""Says whether a finding survives the study's variants."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.phrases import counted, in_words, indexed, position_name
from studyc.results.queries import Results

_VARIANTS = """
SELECT *, site_name(own_layer, own_site) AS own_place
FROM robustness JOIN variants USING (variant, key, value) WHERE agrees IS NOT NULL ORDER BY variant"""
_SITES = """
SELECT *, site_name(layer, site) AS place, count(DISTINCT position) OVER (PARTITION BY finding) > 1 AS has_positions
FROM surviving_sites ORDER BY abs(estimate) DESC, layer, site"""
_MOST_NAMED = 3


class Survival:
    def __init__(self, results: Results) -> None:
        self._variants = indexed(results.query(_VARIANTS).records(), "finding")
        self._sites = indexed(results.query(_SITES).records(), "finding")
        [(self._n_variants, self._n_failed)] = results.query(
            "SELECT count(*), count(error) FROM variants"
        ).rows

    def sentences(self, finding: Row, subject: str) -> Iterator[str]:
        """`subject` begins the first of them, as "It" does."""
        rows = self._variants(finding)
        variants = [row for row in rows if not row["is_control"]]
        against = [row for row in variants if not row["agrees"]]
        failed = f" ({self._n_failed:,} more failed to run)" * bool(self._n_failed)
        if not variants:
            yield from [f"{subject} is tested by none of the variants{failed}."] * bool(
                self._n_variants
            )
        elif finding["verdict"] != "yes":
            found = f"with {_causes(against, variants)}, but in no other" if against else "in none"
            yield f"{subject} is found {found} of {counted(len(variants), 'variant')}{failed}."
        else:
            count = (
                f"{len(variants) - len(against):,} of {counted(len(variants), 'variant')}{failed}"
            )
            yield f"{subject} holds in {count}" + (
                f", but not with {_causes(against, variants)}." if against else "."
            )
            if moved := [
                r["own_place"] for r in variants if r["moved"] and r["own_verdict"] == "yes"
            ]:
                yield f"In {len(moved):,} the best place is another: {_named(list(dict.fromkeys(moved)))}."
        if twins := [row["agrees"] for row in rows if row["is_control"]]:
            yield (
                "It vanishes in an untrained twin."
                if all(twins)
                else "An untrained twin shows it too."
            )
        if sites := self._sites(finding):
            surviving = [_place(site) for site in sites if site["survives"]]
            named = f": {_named(surviving)}" if surviving else ""
            kind = "edge" if finding["claim"] == "faithful" else "site"
            yield f"Of {counted(len(sites), f'significant {kind}')}, {len(surviving):,} survive{'s' * (len(surviving) == 1)} every variant{named}."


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
    return (
        f"{site['place']} at {position_name(site['position'])}"
        if site["has_positions"]
        else str(site["place"])
    )

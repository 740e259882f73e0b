"""The four claims on each concept, in plain sentences. They go by the strict rules."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import (
    Finding,
    counted,
    estimate,
    grouped,
    in_words,
    percent,
    subject,
)
from studyc.reporting.methods import threshold
from studyc.reporting.tables import shown
from studyc.results.queries import Results

_MANY = 8  # concepts, past which a count of them all comes first
_CELLS = """
SELECT v.*, site_text(v.layer, v.site) AS place, c.related, c.n_values AS all_values,
    d.z_score, d.p_value, o.p_value AS order_p, o.variance_share AS turn_share, o.closing_gap,
    e.variance_share AS shape_share, e.lead_over_unordered,
    r.own_share, r.own_share_low, r.own_share_high,
    h.log_probability_change, h.control_change, h.excess, h.excess_low, h.excess_high, h.n_examples AS n_ablated,
    t.strict_level, t.strict_closing_gap, t.strict_owned_share, t.strict_causal_level, t.min_examples_per_value,
    (SELECT list('“' || if(published = 'none', 'no shape', published) || '”' ORDER BY claim) FROM comparisons
        WHERE comparisons.cell = v.cell AND NOT upheld) AS disputes,
    (SELECT arg_min(plainly(message), list_position(['first token', 'answer setting', 'own unit', 'several columns'], caution))
        FROM cautions WHERE cautions.cell = v.cell) AS caution
FROM verdicts v JOIN concepts c USING (task, concept) JOIN verdict_thresholds t USING (task)
LEFT JOIN strict_decodability d USING (cell) LEFT JOIN strict_order o USING (cell)
LEFT JOIN (FROM strict_shape_evidence WHERE chosen) e USING (cell)
LEFT JOIN strict_removals r USING (cell) LEFT JOIN strict_effects h USING (cell)
QUALIFY v.setting = arg_min(v.setting, (v.setting <> 'raw', v.cell)) OVER (PARTITION BY v.probe)
ORDER BY min(v.cell) OVER (PARTITION BY v.probe, v.model, v.task, v.prompt, v.read_at, v.concept), v.cell"""
_KEYS = ("concept", "model", "task", "prompt", "read_at", "setting")
_FALSE_RATE = 0.05  # of a concept's finding, over all its sites
_SETTINGS = {
    "norm": "with each activation scaled to one length",
    "answer": "without the direction of each answer's token",
}
_NAMELESS = (None, "smooth", "unordered")

Claim = tuple[str, str]
"""A clause of the answer, and a sentence of evidence."""


def findings(results: Results) -> Iterator[Finding]:
    rows = results.query(_CELLS).records()
    keys = _KEYS + ("probe",) * (len({row["probe"] for row in rows}) > 1)
    concepts = list(grouped(rows, *_KEYS, "probe"))
    if len(concepts) > _MANY and any(map(_is_strict, rows)):
        yield _overall(concepts)
        # What passes most claims comes first.
        concepts.sort(key=lambda cells: -sum(map(any, zip(*map(_passes, cells), strict=True))))
    for cells in concepts:
        finding = _strictly if any(map(_is_strict, cells)) else _by_the_paper
        yield finding(subject(cells[0], *keys), cells)


def methods(results: Results) -> Iterator[str]:
    [has] = results.query("""
        SELECT count(strict_decodable) AS decodable, count(strict_shape) AS shape,
            count(strict_ownership) AS ownership, count(strict_causally_active) AS use FROM verdicts""").records()
    if not (level := threshold(results, "strict_level")) and any(has.values()):
        has = dict.fromkeys(has, 0)
        yield "The strict verdicts follow an earlier version's rules. Run the study again before you cite them."
    if has["decodable"]:
        yield (
            "A concept counted as decodable where independent units of one value were more alike than "
            f"those of different values, by a test that flips each unit's sign at random (p ≤ {level})."
        )
    if has["shape"]:
        yield (
            "The mean activations of its values counted as a ring if they followed their order better "
            f"than shuffled orders did (p ≤ {level}) and closed on themselves, and as another named shape if "
            f"that beat values in no order and, if periodic, any smooth curve by {threshold(results, 'strict_bar')} nats."
        )
    if has["ownership"]:
        yield (
            f"A code counted as the concept's own if a share of at least {threshold(results, 'strict_owned_share')} "
            "of the variance that it explains remained beside its related concepts, in a joint regression, "
            "or if a smaller share surely remained while they added next to nothing."
        )
    if has["use"]:
        yield (
            "It counted as used if removing it lowered the answer's log-probability by at least "
            f"{threshold(results, 'strict_causal_level')} nats, and by more than each of "
            f"{threshold(results, 'strict_controls')} equally long shifts for values dealt by lot."
        )
    if any(has.values()):
        yield (
            "These verdicts hold for each layer alone. Whether a concept is decodable at any "
            f"layer was also put to Simes's test at {_FALSE_RATE}."
        )
    query = "SELECT DISTINCT setting FROM verdicts WHERE setting <> 'raw' ORDER BY ALL"
    for (setting,) in results.query(query).rows:
        yield f"Cells marked “{setting}” were analysed {_SETTINGS[setting]}."
    yield ("We also applied" if any(has.values()) else "We applied") + (
        " the rules of “Linear Probes to Bayesian Manifolds” to the values with at least "
        f"{threshold(results, 'min_examples_per_value')} examples, with {threshold(results, 'permutations')} shuffles."
    )


def _is_strict(cell: Row) -> bool:
    return any(cell[f"strict_{name}"] is not None for name in ("decodable", "shape", "reason"))


def _passes(cell: Row) -> tuple[bool, ...]:
    shaped, owned = cell["strict_shape"] not in _NAMELESS, cell["strict_ownership"] == "owned"
    return bool(cell["strict_decodable"]), shaped, owned, bool(cell["strict_causally_active"])


def _overall(concepts: list[list[Row]]) -> Finding:
    claims = {"decodable": "can be read", "shape": "have a named shape"}
    claims |= {"ownership": "have a code of their own", "causally_active": "are used"}
    counts = []
    for index, (name, words) in enumerate(claims.items()):
        tested = [
            own
            for own in concepts
            if any(c[f"strict_{name}"] not in (None, "undetermined") for c in own)
        ]
        passed = sum(any(_passes(cell)[index] for cell in own) for own in tested)
        counts += [f"{passed:,} of {len(tested):,} {words}"] if tested else []
    answer = (
        f"Of those that could be tested, {in_words(counts)}." if counts else "None could be tested."
    )
    evidence = ["A concept counts if it passes the strict rule at any one layer."]
    caution = "among so many tests, some pass by chance"
    count = len({(cells[0]["task"], cells[0]["concept"]) for cells in concepts})
    name = f"All {f'{len(concepts):,} analyses of ' * (count < len(concepts))}{counted(count, 'concept')}"
    return Finding(name, answer, "unclear", evidence, caution, "#explorer")


def _strictly(name: str, cells: list[Row]) -> Finding:
    best = max(cells, key=lambda cell: (_passes(cell), cell["z_score"] or 0))
    link = f"#cell={best['cell']}"
    if not (claims := [c for say in (_read, _shaped, _owned, _used) if (c := say(cells))]):
        return Finding(
            name,
            f"It was not tested: {best['strict_reason'] or best['reason']}.",
            "unclear",
            link=link,
        )
    has_shape = any(_passes(cell)[1] or cell["strict_periods"] for cell in cells)
    is_unread = best["strict_decodable"] is False
    clauses, evidence = zip(*claims[: 1 if is_unread and not has_shape else None], strict=True)
    if len(cells) == 1:  # the answer names the place
        bare = (sentence.removeprefix(f"At {best['place']}, ") for sentence in evidence)
        evidence = tuple(sentence[0].upper() + sentence[1:] for sentence in bare)
        clauses = (
            clauses[0].removesuffix(f" at {best['place']}") + f" at {best['place']}",
            *clauses[1:],
        )
    answer, caution = f"It {in_words(clauses)}.", "; ".join(_cautions(cells, best)) or None
    if is_unread and has_shape:
        answer = f"It is not shown to be readable, yet {in_words(clauses[1:])}."
    if not (has_shape or any(_passes(best))):
        return Finding(name, answer, "no", evidence, caution, link)
    is_sure = has_shape or not _may_be_luck(cells)
    return Finding(name, answer, "yes" if is_sure else "unclear", evidence, caution, link)


def _may_be_luck(cells: list[Row]) -> bool:
    """Whether some sites are decodable, but too few or too weakly for Simes's test of them all."""
    p_values = sorted(cell["p_value"] for cell in cells if cell["p_value"] is not None)
    stands = any(p * len(p_values) <= _FALSE_RATE * k for k, p in enumerate(p_values, 1))
    return not stands and any(cell["strict_decodable"] for cell in cells)


def _by_the_paper(name: str, cells: list[Row]) -> Finding:
    link = f"#cell={cells[0]['cell']}"
    if not (tested := [cell for cell in cells if cell["decodable"] is not None]):
        return Finding(
            name, f"It was not tested, since {cells[0]['reason']}.", "unclear", link=link
        )
    passing = [cell for cell in tested if cell["decodable"]]
    evidence = [f"Its values lie further apart than shuffled ones at {_where(passing, tested)}."]
    for words, key, passes in (
        ("A shape is selected", "tier", ("A", "B")),
        ("The shape is its own", "ownership", ("owned",)),
        ("Removing the shape moves the answer", "causally_active", (True,)),
    ):
        if own := [cell for cell in cells if cell[key] is not None]:
            evidence.append(f"{words} at {_where([c for c in own if c[key] in passes], own)}.")
    answer = "It can be read." if passing else "It shows no sign of being there."
    caution = "the strict rules were turned off, and the paper's rules can find what is not there"
    return Finding(name, answer, "yes" if passing else "no", evidence, caution, link)


def _where(passing: list[Row], tested: list[Row]) -> str:
    if len(tested) == 1 and passing:
        return str(tested[0]["place"])
    noun = "layer" if all(cell["site"] == "residual" for cell in tested) else "site"
    return f"{len(passing) or 'none'} of the {counted(len(tested), noun)} tested"


def _at(passing: list[Row], tested: list[Row]) -> str:
    """How a clause ends. Of one site it says nothing, since the answer names that."""
    return f" at {_where(passing, tested)}" if len(tested) > 1 else ""


def _among(best: Row, tested: list[Row]) -> str:
    """How the sentence on one cell begins."""
    return f"At {best['place']}{', where that is clearest' * (len(tested) > 1)},"


def _read(cells: list[Row]) -> Claim | None:
    if not (tested := [cell for cell in cells if cell["strict_decodable"] is not None]):
        return None
    passing = [cell for cell in tested if cell["strict_decodable"]]
    best = max(passing or tested, key=lambda cell: cell["z_score"] or 0)
    units = f"{best['n_units']:,} " + (f"values of {best['unit']}" if best["unit"] else "examples")
    figures = f"z = {shown(best['z_score'])} and p = {shown(best['p_value'])} over {units}; the threshold is {best['strict_level']:g}"
    said = f"examples with the same value are {'more' if passing else 'no more'} alike than chance allows ({figures})."
    if passing:
        return f"can be read at {_where(passing, tested)}", f"{_among(best, tested)} {said}"
    return (
        "shows no sign of being there",
        f"{'Even at' if tested[1:] else 'At'} {best['place']}, {said}",
    )


def _shaped(cells: list[Row]) -> Claim | None:
    if not (tested := [cell for cell in cells if cell["strict_shape"] is not None]):
        return None
    named = [cell["strict_shape"] for cell in tested if cell["strict_shape"] not in _NAMELESS]
    is_smooth = any(cell["strict_shape"] == "smooth" for cell in tested)
    shape = max(named, key=named.count) if named else "smooth" if is_smooth else "unordered"
    own = [cell for cell in tested if cell["strict_shape"] == shape]
    best = max(own, key=lambda cell: (len(cell["strict_periods"] or ()), cell["turn_share"] or 0))
    periods = [f"{period:.3g}" for period in best["strict_periods"] or ()]
    gap = best["closing_gap"]
    closes = gap is not None and gap <= best["strict_closing_gap"]
    # A circle of several turns can close too, but one turn then fits no better than chance.
    is_ring = shape == "circle" and closes and (best["order_p"] or 1) <= best["strict_level"]
    where = _at(own, tested)
    if named:
        part, share = ("one turn", "turn_share") if is_ring else (f"the {shape}", "shape_share")
        said = f"{part} holds {percent(best[share])} of the variance among its values' mean activations"
        clause = f"lies on a {shape}{where}"
    else:
        said = "no named shape passes its test"
        if best["turn_share"] is not None:
            said = f"one turn over its values holds {percent(best['turn_share'])} of the variance among their mean activations"
        clause = f"follows its order along a curve{where}, with no ring or other named shape"
        clause = clause if is_smooth else "shows no shape in the order given"
        if periods[1:]:
            repeating = [cell for cell in tested if (cell["strict_periods"] or ())[1:]]
            clause = f"repeats with several periods{_at(repeating, tested)}"
    if named and not is_ring:
        said += f", and leads values in no order by {shown(best['lead_over_unordered'])} in log-likelihood"
    elif best["order_p"] is not None:
        said += f" (p = {shown(best['order_p'])} against shuffled orders; the threshold is {best['strict_level']:g})"
    if is_ring:
        said += ", and the last value lies next to the first, which makes it a ring and not an open curve"
    if periods[is_ring:]:
        said += f", and the period{'s' * (len(periods) > 1)} {in_words(periods)} stand{'s' * (len(periods) == 1)} out"
    return clause, f"At {best['place']}, {said}."


def _owned(cells: list[Row]) -> Claim | None:
    if not (tested := [c for c in cells if c["strict_ownership"] not in (None, "undetermined")]):
        return None
    owned = [cell for cell in tested if cell["strict_ownership"] == "owned"]
    best = max(owned or tested, key=lambda cell: cell["own_share"] or 0)
    related = in_words(best["related"])
    clause = f"{'shares its code with' if best['strict_ownership'] == 'shared' else 'takes its code from'} {related}"
    clause = f"has a code of its own{_at(owned, tested)}" if owned else clause
    share, bar = estimate(best, "own_share", is_share=True), f"{best['strict_owned_share']:.0%}"
    rule = f"the threshold is {bar}"
    if owned and best["own_share"] < best["strict_owned_share"]:
        rule = f"that is under the usual {bar}, but counts since {related} add next to nothing beyond it"
    return (
        clause,
        f"At {best['place']}, {share} of what it explains is not explained by {related}; {rule}.",
    )


def _used(cells: list[Row]) -> Claim | None:
    if not (tested := [cell for cell in cells if cell["excess"] is not None]):
        return None
    active = [cell for cell in tested if cell["strict_causally_active"]]
    best = min(active or tested, key=lambda cell: cell["excess"])
    clause = f"is used for the answer{_at(active, tested)}"
    return clause if active else "is not shown to be used for the answer", (
        f"At {best['place']}, removing it changes the answer's log-probability by {shown(best['log_probability_change'])}, "
        f"and removing values dealt by lot by {shown(best['control_change'])}: a difference of {estimate(best, 'excess')} "
        f"over {best['n_ablated']:,} examples. It must be under {shown(-best['strict_causal_level'])} and beat every such control."
    )


def _cautions(cells: list[Row], best: Row) -> Iterator[str]:
    if best["caution"] and any(_passes(best)):
        yield best["caution"]
    if best["n_clashing"]:
        yield f"{best['n_clashing']:,} examples that share an activation with another value are left out"
    if _may_be_luck(cells):
        yield f"among {len(cells):,} tests, so few can find it by chance"
    if best["disputes"]:
        yield f"the paper's rules instead say {in_words(best['disputes'])}"
    if best["decodable"] is not None and (lost := best["all_values"] - best["n_values"]):
        least = f"{best['min_examples_per_value']:g} kept examples"
        yield f"the paper's rules leave out {lost:,} of its {best['all_values']:,} values, which have under {least}"

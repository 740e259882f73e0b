"""The largest effects of each intervention, in plain sentences."""

from collections.abc import Iterator

from studyc.core.steps import Row
from studyc.reporting.findings import (
    Finding,
    Outcome,
    counted,
    estimate,
    grouped,
    in_words,
    percent,
)
from studyc.reporting.methods import stated, threshold
from studyc.reporting.tables import shown
from studyc.results.queries import Results
from studyc.steps.recurrence import RECURRENCE_IN_METHODS

_SHOWN = 3
_EFFECTS = """
SELECT e.*, count(e.effect) OVER own AS n_tried, count(*) FILTER (significant) OVER own AS n_standing, illusory, largest_random,
    count(*) OVER own - count(e.effect) OVER own AS n_untried,
    count(*) FILTER (illusory) OVER own AS n_illusory, count(DISTINCT e.position) OVER own AS n_positions, controls,
    (e.task, e.counterfactual) IN (SELECT (task, counterfactual) FROM counterfactuals WHERE n_same_answer = n_pairs) AS has_one_answer
FROM ranked_effects e LEFT JOIN audits a ON effect_key(a) = effect_key(e)
LEFT JOIN (
    SELECT effect_key(c) AS key, map_from_entries(list((control, {effect: effect, difference: difference,
        difference_low: difference_low, difference_high: difference_high}))) AS controls
    FROM effect_controls c GROUP BY key
) ON key = effect_key(e)
WINDOW own AS (PARTITION BY e.intervention, subject, e.measure)
QUALIFY e.rank <= 3 OR type = 'steer' OR row_number() OVER (own ORDER BY significant DESC, fraction DESC, e.rank) <= 2
ORDER BY e.intervention, subject, e.measure, e.rank"""
_DEEDS = {
    "counterfactual": "Putting in the activations of the counterfactual prompt “{counterfactual}”",
    "example": "Putting the example's activations into the counterfactual prompt “{counterfactual}”",
    "mean": "Putting in the mean activation",
    "zero": "Putting in zero",
    "resample": "Putting in another example's activation",
}
_MEASURES = {
    "logit_difference": "the lead of the right answer over the wrong one, in log-odds",
    "log_probability": "the answer's log-probability",
    "probability_difference": "the lead of the right answer over the wrong one, in probability",
    "accuracy": "the accuracy",
    "kl": "the next token's distribution, in nats of divergence",
    "target_probability": "the probability of the answer that is steered toward",
}


def findings(results: Results) -> Iterator[Finding]:
    for rows in grouped(results.query(_EFFECTS).records(), "intervention", "subject"):
        name = f"{rows[0]['intervention']} · {rows[0]['subject']}"
        measures = {own[0]["measure"]: own for own in grouped(rows, "measure")}
        if all(row["effect"] is None for row in rows):
            yield Finding(
                name, f"{rows[0]['caution'][0].upper()}{rows[0]['caution'][1:]}.", "unclear"
            )
        elif rows[0]["type"] == "steer":
            yield _steered(name, measures)
        else:
            yield from (
                _replaced(name, [r for r in own if r["effect"] is not None])
                for own in measures.values()
            )


def methods(results: Results) -> Iterator[str]:
    query = """SELECT intervention, any_value(type) AS type, any_value(replacement) AS replacement, any_value(counterfactual) AS counterfactual,
        any_value(path) AS path, any_value(method) AS method, count(*) AS n_effects, max(n_examples) AS n_examples,
        list(DISTINCT probe ORDER BY probe) FILTER (probe IS NOT NULL) AS probes, list(DISTINCT replace(measure, '_', ' ') ORDER BY replace(measure, '_', ' ')) AS measures
    FROM intervention_effects WHERE effect IS NOT NULL GROUP BY intervention ORDER BY intervention"""
    keys = stated(results, "interventions")
    for row in results.query(query).records():
        deed = _deed(row)
        deed += (
            f", only within the subspace of {' or '.join(row['probes'])}" if row["probes"] else ""
        )
        deed += ", only on the direct path to the logits" * (row["path"] == "direct")
        is_fitted = row["probes"] or row["type"] == "steer"
        part = (
            "examples that include the training part"
            if keys[row["intervention"]].get("part") == "all"
            else "test examples"
        )
        verb = "estimated to first order" if row["method"] == "gradient" else "measured"
        yield (
            f"In {row['intervention']} we {verb} the effect of {deed[0].lower()}{deed[1:]}, on the {in_words(row['measures'])} "
            f"({counted(row['n_effects'], 'effect')}, on up to {row['n_examples']:,} {part if is_fitted else 'examples'})."
        )
    yield (
        "Effects have 95% intervals over independent units, by the wider of Student's t and a bootstrap. An effect counted as significant "
        f"at a family-wise error rate of {threshold(results, 'effect_level')} over all that its intervention tried."
    )
    query = "SELECT intervention, count(differing_share) > 0 FROM audits GROUP BY ALL ORDER BY ALL"
    if audited := dict(results.query(query).rows):
        yield f"In {in_words(audited)}, each subspace or direction was compared with {threshold(results, 'random_directions')} random ones of equal rank or length."
    if results.query("FROM intervention_effects WHERE recurs IS NOT NULL LIMIT 1").rows:
        yield RECURRENCE_IN_METHODS
    if divided := [name for name, has_parts in audited.items() if has_parts]:
        yield f"To detect illusory subspaces (Makelov et al. 2023), we also changed each one's parts alone in {in_words(divided)}."


def _deed(row: Row) -> str:
    deed = _DEEDS.get(
        row["replacement"], "Steering along a {replacement} fitted to the training part"
    )
    if row["replacement"] in ("mean", "resample") and row["counterfactual"]:
        deed += " from the counterfactual prompts “{counterfactual}”"
    return deed.format_map(row)


def _place(row: Row) -> str:
    token = f" ({row['token']!r})" if row["token"] and row["n_positions"] > 1 else ""
    where = {"last": "the last token", "all": "all tokens"}.get(row["position"], row["position"])
    scale = "" if row["scale"] is None else f", and scale {row['scale']:g}"
    return f"{row['site_text']}, at {where}{token}{scale}"


def _beside(row: Row) -> str:
    words = {"whole site": "the whole site gives", "random": "random directions give"}
    said = [
        f"{words[key]} {shown(row['controls'][key]['effect'])}"
        for key in words
        if key in (row["controls"] or ())
    ]
    return f", where {in_words(said)}" if said else ""


def _replaced(name: str, rows: list[Row]) -> Finding:
    # Of a patch, what goes with the swap of the whole prompt comes before what works against it.
    standing = [row for row in rows if row["significant"]]
    against = [row for row in standing if _leaning(row) < 0]
    toward = [row for row in standing if row not in against]
    listed = [*toward[: _SHOWN - bool(against)], *against[: 1 if toward else _SHOWN]] or rows[:1]
    first = listed[0]
    deed = _deed(first)
    deed += f", within the subspace of {first['probe']}," if first["probe"] else ""
    deed += " on the direct path" * (first["path"] == "direct")
    evidence = [
        f"The measure is {_MEASURES[first['measure']]}, which is {shown(first['baseline'])} before any change."
    ]
    evidence += map(_effect_in_words, listed)
    evidence.append(
        f"Over {counted(first['n_examples'], 'example')}, {first['n_standing']:,} of {counted(first['n_tried'], 'effect')} "
        f"differ{'s' * (first['n_standing'] == 1)} from zero after correcting for their number."
    )
    if first["n_untried"]:
        evidence.append(f"Another {first['n_untried']:,} could not be tried.")
    answer, outcome = _judged(listed)
    return Finding(name, f"{deed} {answer}.", outcome, evidence, _cautions(listed), "#patching")


def _judged(listed: list[Row]) -> tuple[str, Outcome]:
    first, *others = listed
    if first["effect_low"] is None:
        return "could not be tested against chance", "unclear"
    if not first["significant"]:
        return "has no effect that stands out from chance", "no"
    # The measure is of the example's own answer and foil, which need not hold the other prompt's.
    verb = "changes the answer"
    if _leaning(first) > 0:
        verb = "moves the answer in the direction that swapping the whole prompt does"
    is_tied = any(row["effect"] == first["effect"] for row in others)
    most = ", for instance" if is_tied else ", most of all" * (first["n_tried"] > 1)
    answer = f"{verb}{most} at {first['site_text']}"
    doubts = {
        "that may be an illusion": first["illusory"],
        "the concept is not shown to be there": first["recurs"] is False,
        "a random subspace does as much": abs(first["effect"]) <= (first["largest_random"] or 0),
    }
    if doubt := next(filter(doubts.get, doubts), None):
        return f"{answer}, but {doubt}", "unclear"
    if illusory := [row["site_text"] for row in others if row["illusory"]]:
        answer += f". Its effect at {illusory[0]} may be an illusion"
    return answer, "yes"


def _leaning(row: Row) -> float:
    """With the swap of the whole prompt, if that has another answer. A divergence has no direction."""
    return 0 if row["has_one_answer"] or row["measure"] == "kl" else row["fraction"] or 0


def _effect_in_words(row: Row) -> str:
    place, share = _place(row), ""
    if (fraction := row["fraction"]) is not None:
        share = f", which is {percent(abs(fraction))} of what swapping the whole prompt does{' but the other way' * (fraction < 0)}"
    return f"{place[0].upper()}{place[1:]}, changes it by {estimate(row, 'effect')}{share}{_beside(row)}."


def _cautions(rows: list[Row]) -> str | None:
    """What all have in common is said once."""
    notes = [(row["caution"] or "").split("; ") for row in rows]
    shared = [note for note in notes[0] if note and all(note in own for own in notes)]
    own = [
        (row, [n for n in each if n and n not in shared])
        for row, each in zip(rows, notes, strict=True)
    ]
    said = [*shared, *(f"at {_place(row)}, {each[0]}" for row, each in own if each)]
    if (others := rows[0]["n_illusory"] - sum(bool(row["illusory"]) for row in rows)) > 0:
        said.append(f"{counted(others, 'other effect')} may be illusory")
    return "; ".join(said) or None


def _steered(name: str, measures: dict[str, list[Row]]) -> Finding:
    aimed = sorted(measures.get("target_probability", []), key=_intended, reverse=True)
    others = (m for m in measures if m not in ("kl", "target_probability", "waypoint_probability"))
    tried = [*aimed, *measures[next(others, "kl")]]
    best = max(tried, key=lambda row: (_beats_random(row), row["recurs"] is not False))
    evidence = [
        f"At {_place(best)}, {_MEASURES[best['measure']]} changes by {estimate(best, 'effect')} "
        f"from {shown(best['baseline'])}{_beside(best)}, over {counted(best['n_examples'], 'example')}."
    ]
    for damage in _at_the_site_of(best, measures["kl"]):
        if damage is not best and damage["scale"] == best["scale"]:
            evidence.append(
                f"The next token's distribution moves by {shown(damage['effect'])} nats."
            )
    (answer, outcome), shown_rows = _verdict(best, is_aimed=bool(aimed)), [best]

    passed = [
        row
        for row in _at_the_site_of(best, measures.get("waypoint_probability", []))
        if 0 < row["scale"] < 1
    ]
    if middle := min(passed, key=lambda row: abs(row["scale"] - 0.5), default=None):
        line, shape = middle["controls"]["straight line"], middle["replacement"]
        evidence.append(
            f"At scale {middle['scale']:g}, the answer for the value on the way has a probability of {shown(middle['value'])} along the "
            f"{shape}, and {shown(middle['baseline'] + line['effect'])} along the straight line: a difference of {estimate(line, 'difference')}."
        )
        verb = "makes" if (line["difference_low"] or 0) > 0 else "is not shown to make"
        answer += f". The {shape} {verb} the value on the way likelier than the straight line does"
        shown_rows.append(middle)
    return Finding(name, f"{answer}.", outcome, evidence, _cautions(shown_rows), "#steering")


def _intended(row: Row) -> float:
    """The effect, in the sense that counts. A negative scale steers away from the target."""
    if row["measure"] == "target_probability":
        return float(row["effect"] * (-1 if row["scale"] < 0 else 1))
    return float(abs(row["effect"]))


def _beats_random(row: Row) -> bool:
    ends = (row["controls"]["random"][f"difference_{end}"] or 0 for end in ("low", "high"))
    leads = all(end * row["effect"] > 0 for end in ends)
    return bool(row["significant"] and leads and _intended(row) > row["largest_random"])


def _verdict(best: Row, *, is_aimed: bool) -> tuple[str, Outcome]:
    if not _beats_random(best):
        return "Steering is not shown to beat random directions", "no"
    answer = "Steering changes the answer more than random directions do"
    if best["recurs"] is False:
        return f"{answer}, but the concept is not shown to be there", "unclear"
    if is_aimed and best["measure"] != "target_probability":
        way = "away from" if best["scale"] < 0 else "toward"
        return f"{answer}, but is not shown to move it {way} the target's", "unclear"
    return answer, "yes"


def _at_the_site_of(row: Row, rows: list[Row]) -> list[Row]:
    return [
        each for each in rows if all(each[key] == row[key] for key in ("site_text", "position"))
    ]

"""The leading effects of each intervention, in plain sentences."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from studyc.core.steps import Row
from studyc.interventions.headlines import headline, leaning, numbers, path_phrase, swap
from studyc.reporting.findings import Picture, Wording
from studyc.reporting.methods import stated, threshold
from studyc.reporting.phrases import (
    counted,
    estimate,
    in_words,
    indexed,
    percent,
    position_name,
    sentence,
)
from studyc.reporting.tables import shown
from studyc.results.queries import Results
from studyc.spec.conversations import DAMAGE
from studyc.steps.recurrence import RECURRENCE_IN_METHODS

_EFFECTS = """
SELECT e.*, e.intervention AS analysis, e.probe AS through, controls,
    count(*) OVER own AS n_tried, count(*) FILTER (significant) OVER own AS n_significant,
    illusory, count(DISTINCT e.position) OVER own AS n_positions,
    (e.task, e.counterfactual) IN (SELECT (task, counterfactual) FROM counterfactuals WHERE n_same_answer = n_pairs) AS has_one_answer
FROM ranked_effects e LEFT JOIN audits a ON effect_key(a) = effect_key(e)
LEFT JOIN (
    SELECT effect_key(c) AS key, map_from_entries(list((control, effect))) AS controls FROM effect_controls c GROUP BY key
) ON key = effect_key(e)
WHERE e.effect IS NOT NULL
WINDOW own AS (PARTITION BY e.intervention, e.model, e.task, e.prompt, e.probe, e.concept, e.measure)
QUALIFY e.size_rank <= 30 OR type = 'steer' OR e.site = 'residual' OR EXISTS (
    FROM findings f WHERE (f.analysis, f.site, f.position) = (e.intervention, e.site, e.position) AND f.layer IS NOT DISTINCT FROM e.layer
)
ORDER BY e.size_rank"""
_SUBJECT = ("analysis", "model", "task", "prompt", "through", "concept")
_PLACE = ("layer", "site", "position", "widths", "scale", "source_layer")
_MIXED = 0.1
_DEEDS = {
    "counterfactual": "Putting in the activations of the counterfactual prompt “{counterfactual}”",
    "example": "Putting the example's activations into the counterfactual prompt “{counterfactual}”",
    "model": "Putting in the activations of {source_model}",
    "operator": "Applying {type}",
    "mean": "Putting in the mean activation",
    "zero": "Putting in zero",
    "resample": "Putting in another example's activation",
}
_NAMES = {
    "counterfactual": "patching from “{counterfactual}”",
    "example": "restoring activations in “{counterfactual}”",
    "model": "patching from {source_model}",
    "mean": "mean ablation",
    "zero": "zero ablation",
    "resample": "resample ablation",
}
_MEASURES = {
    "logit_difference": "the logit difference",
    "log_probability": "the answer's log-probability",
    "probability_difference": "the probability difference",
    "accuracy": "the accuracy",
    "kl": "the next token's distribution, in nats of divergence,",
    "loss": "the loss on the prompt's tokens",
    "target_probability": "the probability of the answer that is steered toward",
    "waypoint_probability": "the probability of the answer for the value on the way",
}


def wording(results: Results) -> Callable[[Row], Wording]:
    effects_of = indexed(results.query(_EFFECTS).records(), *_SUBJECT)
    written = stated(results, "interventions")

    def word(row: Row) -> Wording:
        effects = effects_of(row)
        here = {e["measure"]: e for e in effects if all(e[key] == row[key] for key in _PLACE)}
        effect = here[row["measure"]]
        figures = (
            f"the change at {_position(effect)} moves {_measure(row['measure'])} from {shown(effect['baseline'])} "
            f"by {estimate(row, 'estimate', ends='')}{_fraction(effect) * (effect['effect'] == row['estimate'])}{_beside(effect)}"
        )
        if effect["type"] == "steer":
            said = _steered(row, here, figures, written[row["analysis"]])
        else:
            said = _replaced(
                row, effect, [e for e in effects if e["measure"] == row["measure"]], figures
            )
        if DAMAGE[0] in here and said.numbers:
            said = replace(said, numbers=said.numbers + _damage(here))
        return replace(said, pictures=_pictures(row, effect))

    return word


def methods(results: Results) -> Iterator[str]:
    query = """SELECT intervention, any_value(type) AS type, any_value(replacement) AS replacement, any_value(counterfactual) AS counterfactual,
        any_value(source_model) AS source_model, any_value(part) AS part,
        any_value(path) AS path, max(method) AS method, count(*) AS n_effects, max(n_examples) AS n_examples,
        list(DISTINCT probe ORDER BY probe) FILTER (probe IS NOT NULL) AS probes, list(DISTINCT replace(measure, '_', ' ') ORDER BY replace(measure, '_', ' ')) AS measures
    FROM intervention_effects WHERE effect IS NOT NULL GROUP BY intervention ORDER BY intervention"""
    keys = stated(results, "interventions")
    for row in results.query(query).records():
        deed = _deed(row)
        deed += (
            f", only within the subspace of {' or '.join(row['probes'])}" if row["probes"] else ""
        )
        deed += ", only on the direct path to the logits" * (row["path"] == "direct")
        written = keys[row["intervention"]]
        if written.get("into"):
            deed += f", only on the paths {row['path']} that lead through no other head"
        if row["type"] == "knockout":
            deed = f"Blocking attention to {in_words(written['to'])}{path_phrase(row)}"
        deed += (
            f", in windows of {written['window']} layers" if written.get("window", 1) > 1 else ""
        )
        part = "test examples" if row["part"] == "test" else "examples"
        if written.get("part") == "all" and (row["probes"] or row["type"] == "steer"):
            part += " that include the training part"
        part += f" for which {written['where']}" if written.get("where") else ""
        verb = "estimated to first order" if row["method"] == "gradient" else "measured"
        yield (
            f"In {row['intervention']} we {verb} the effect of {deed[0].lower()}{deed[1:]}, on the {in_words(row['measures'])} "
            f"({counted(row['n_effects'], 'effect')}, on up to {row['n_examples']:,} {part})."
        )
    yield (
        "Effects have 95% intervals over independent units, by the wider of Student's t and a bootstrap. An effect counted as significant "
        f"at a family-wise error rate of {threshold(results, 'effect_level')} over all that its intervention tried."
    )
    if results.query("FROM intervention_effects WHERE measure = 'repetition' LIMIT 1").rows:
        yield (
            f"A change of generated text did not count if it multiplied the text's perplexity under the unchanged model by {threshold(results, 'damaging_perplexity')}, "
            f"or raised its share of repeated pairs of tokens by {threshold(results, 'damaging_repetition')}."
        )
    query = "SELECT intervention, count(differing_share) > 0 FROM audits WHERE rank IS NOT NULL GROUP BY ALL ORDER BY ALL"
    if audited := dict(results.query(query).rows):
        yield f"In {in_words(audited)}, each subspace or direction was compared with {threshold(results, 'random_directions')} random ones of equal rank or length."
    query = "SELECT DISTINCT intervention FROM effect_controls WHERE control = 'random set' ORDER BY ALL"
    if chosen := [name for (name,) in results.query(query).rows]:
        yield f"In {in_words(chosen)}, each chosen set of sites was compared with {threshold(results, 'random_sets')} random sets of its size."
    if results.query("FROM intervention_effects WHERE recurs IS NOT NULL LIMIT 1").rows:
        yield RECURRENCE_IN_METHODS
    if divided := [name for name, has_parts in audited.items() if has_parts]:
        yield f"To detect illusory subspaces (Makelov et al. 2023), we also changed each one's parts alone in {in_words(divided)}."


def _measure(name: str) -> str:
    if name.startswith("loss:"):
        return f"the loss on the field “{name[5:]}”"
    return _MEASURES.get(name) or f"“{name}” of the generated text"


def _is_of_text(name: str) -> bool:
    return not (name in _MEASURES or name.startswith("loss:"))


def _damage(by_measure: dict[str, Row]) -> str:
    perplexity, repetition = (by_measure[name] for name in DAMAGE)
    before, after = (shown(math.exp(perplexity[key])) for key in ("baseline", "value"))
    return (
        f" The text's perplexity goes from {before} to {after}, and its repetition from "
        f"{percent(repetition['baseline'])} to {percent(repetition['value'])}."
    )


def _deed(row: Row) -> str:
    deed = _DEEDS.get(
        row["replacement"], "Steering along a {replacement} fitted to the training part"
    )
    if row["replacement"] == "direction":
        deed = "Steering along one direction"
    if row["replacement"] in ("mean", "resample", "model") and row["counterfactual"]:
        deed += " from the counterfactual prompts “{counterfactual}”"
    return deed.format_map(row)


def _pictures(row: Row, effect: Row) -> tuple[Picture, ...]:
    sweep = {name: effect[name] for name in ("intervention", "subject", "measure")}
    if effect["type"] == "steer":
        return (Picture("dose_response", sweep | {"layer": effect["layer"]}),)
    beside = Picture("effect_and_controls", {"finding": row["finding"]})
    if effect["n_tried"] == 1 or effect["layer"] is None or effect["controls"]:
        return (beside,)
    return Picture(
        "effects_by_head" if ":" in effect["site"] else "effects_by_position", sweep
    ), beside


def _replaced(row: Row, effect: Row, effects: list[Row], figures: str) -> Wording:
    deed = _NAMES.get(effect["replacement"], "applying {type}").format_map(effect)
    deed = "the knockout" if effect["type"] == "knockout" else deed
    deed += (
        f", within the subspace of {effect['probe']}{_fitted_at(effect)},"
        if effect["probe"]
        else ""
    )
    deed += _window(effect)
    deed += path_phrase(effect)
    # The measure is of the example's own answer and foil, which need not hold the other prompt's.
    verb = "changes the answer"
    if leaning(effect) > 0:
        verb = f"moves the answer in the direction that {swap(effect)} does"
    if effect["measure"].startswith("loss") or _is_of_text(effect["measure"]):
        verb = f"changes {_measure(effect['measure'])}"
    if effect["measure"] == "kl" and effect["controls"]:
        verb = "moves the next token's distribution more than random controls do"
    count = effect["n_significant"]
    details = [
        *_mixed(effect),
        *_other_effects(effect, [other for other in effects if other is not effect]),
        f"{count:,} of {counted(effect['n_tried'], 'effect')} differ{'s' * (1 in (count, effect['n_tried']))} from zero after correcting for their number.",
    ]
    flagged = [other["site_name"] for other in effects if other["illusory"] and other is not effect]
    cautions = [f"the effect at {name} may be illusory" for name in dict.fromkeys(flagged[:3])]
    claim = f"{deed} {verb}"
    said = Wording(claim, figures, tuple(details), tuple(cautions), "#patching")
    return replace(
        said,
        headline=headline(effect, effects, _measure(effect["measure"])),
        numbers=numbers(row, effect, _measure(effect["measure"]), _beside(effect)),
    )


def _window(effect: Row) -> str:
    if (size := effect["window_size"] or 1) == 1 or effect["layer"] < 0:
        return ""
    return f" in a window of {size} layers together, from layer {max(0, effect['layer'] - size // 2)} on,"


def _fitted_at(effect: Row) -> str:
    return "" if effect["source_layer"] is None else f" at layer {effect['source_layer']}"


def _mixed(effect: Row) -> Iterator[str]:
    if effect["significant"] and (effect["wrong_way"] or 0) >= _MIXED:
        yield f"{percent(effect['wrong_way'])} of the examples move the other way."


def _other_effects(effect: Row, others: list[Row]) -> Iterator[str]:
    """The next significant one in each direction, and any larger one that is not significant."""
    significant = [other for other in others if other["significant"] and not _is_whole(other)]
    toward = [other for other in significant if leaning(other) >= 0][:1]
    against = [other for other in significant if leaning(other) < 0][:1]
    unsure = [
        e for e in others if not e["significant"] and abs(e["effect"]) > abs(effect["effect"])
    ]
    for other in (*toward, *against, *unsure[:1]):
        said = f"at {other['site_name']}, at {_position(other)}, the effect is {estimate(other, 'effect')}{_fraction(other)}"
        said += ", by a first-order estimate" * (other["method"] == "gradient")
        yield sentence(said + ", but that is not significant" * (not other["significant"]))


def _is_whole(effect: Row) -> bool:
    return (
        effect["site"] in ("residual", "embeddings")
        and not effect["probe"]
        and abs((effect["fraction"] or 0) - 1) < 1e-3
    )


def _steered(row: Row, by_measure: dict[str, Row], figures: str, written: Row) -> Wording:
    if row["claim"] == "waypoint":
        effect = by_measure[row["measure"]]
        gain = f"{estimate(row, 'estimate', ends='')}{_beside(effect)}"
        line = f"At scale {row['scale']:g} of {row['place']}, the answer for the value on the way gains a probability of {gain}."
        return Wording(figures=figures, link="#steering", numbers=line)
    effect = by_measure[row["measure"]]
    is_named = row["measure"].startswith("loss") or _is_of_text(row["measure"])
    changed = _measure(row["measure"]) if is_named else "the answer"
    steering = f"steering{_aim(row, written)}{_window(effect)}"
    way = "raises" if row["estimate"] > 0 else "lowers"
    outcome = f"{way if is_named and row['verdict'] == 'yes' else 'changes'} {changed}"
    if row["measure"] == "target_probability":
        way = "away from" if row["scale"] < 0 else "toward"
        outcome = f"moves the answer {way} that value's"
    # An effect that may be zero fails before it is compared with any control.
    may_be_zero = row["low"] is None or row["low"] <= 0 <= row["high"]
    claim = f"{steering} {outcome}" + " more than random directions do" * (not may_be_zero)
    title = sentence(f"at {row['place']}, {steering} {outcome}") if row["verdict"] else None
    if row["source_layer"] is not None:
        figures += f", through the subspace at layer {row['source_layer']}"
    damage = f"The next token's distribution moves by {shown(by_measure['kl']['effect'])} nats."
    line = numbers(row, effect, _measure(row["measure"]), _beside(effect))
    return Wording(
        claim,
        figures,
        (damage,) * (row["measure"] != "kl"),
        link="#steering",
        headline=title,
        numbers=line,
    )


def _aim(row: Row, written: Row) -> str:
    concept = f" “{row['concept']}”" if row["concept"] else ""
    if written.get("toward") is not None:
        return f"{concept} toward {written['toward']}"
    if written.get("by") is not None:
        return f"{concept} toward the value {abs(written['by']):g} {'further on' if written['by'] > 0 else 'back'}"
    return f" along the direction of “{row['through']}”" if row["through"] else ""


def _position(effect: Row) -> str:
    example = "such as " * (effect["n_distinct_tokens"] != 1)
    token = (
        f" ({example}{effect['token']!r})" if effect["token"] and effect["n_positions"] > 1 else ""
    )
    return f"{position_name(effect['position'])}{token}" + (
        "" if effect["scale"] is None else f" and scale {effect['scale']:g}"
    )


def _fraction(effect: Row) -> str:
    if (fraction := effect["fraction"]) is None:
        return ""
    return f", which is {percent(abs(fraction))} of what {swap(effect)} does{' but the other way' * (fraction < 0)}"


def _beside(effect: Row) -> str:
    words = {
        "whole site": "the whole site gives",
        "random": "random directions give",
        "random set": "random sets of sites give",
        "straight line": "the straight line gives",
    }
    controls = effect["controls"] or {}
    said = [f"{words[key]} {shown(controls[key])}" for key in words if key in controls]
    return f", where {in_words(said)}" if said else ""

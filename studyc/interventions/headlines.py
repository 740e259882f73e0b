"""The headline of a patch or an ablation, and the line of numbers under any intervention's."""

from studyc.core.steps import Row
from studyc.reporting.phrases import counted, estimate, in_words, percent, position_name, sentence
from studyc.reporting.tables import shown

_MOSTLY, _MOST_SPANS = 0.5, 3
_NOTABLE = 0.5  # of the leading effect, for another site to be named beside it
_VERBS = {"counterfactual": "patching", "example": "restoring", "model": "patching"}
_VERBS |= dict.fromkeys(("mean", "zero", "resample"), "ablating")


def leaning(effect: Row) -> float:
    """With the swap of the whole prompt, if that has another answer. A divergence has no sign."""
    return 0 if effect["has_one_answer"] or effect["measure"] == "kl" else effect["fraction"] or 0


def swap(effect: Row) -> str:
    return f"swapping the whole {'model' if effect['source_model'] else 'prompt'}"


def path_phrase(effect: Row) -> str:
    """With a space before it, or nothing if the change takes every path."""
    phrases = {None: "", "total": "", "direct": " on the direct path"}
    return phrases.get(effect["path"], f" {effect['path']}")


def headline(effect: Row, effects: list[Row], measure: str) -> str:
    """Of the sweep's largest `effects`, it names only significant ones that are not estimates."""
    if effect["measure"] == "kl":
        most = " most" * (effect["n_tried"] > 1)
        return sentence(f"{_deed(effect)} moves the next token's distribution{most}")
    is_alone = effect["probe"] or effect["layer"] is None or (effect["window_size"] or 1) > 1
    is_of_text = measure.endswith("generated text")
    if leaning(effect) <= 0 or is_alone or is_of_text:
        way = "raises" if effect["effect"] > 0 else "lowers"
        other = (
            "other model's"
            if effect["source_model"]
            else "original"
            if effect["replacement"] == "example"
            else "counterfactual's"
        )
        outcome = (
            f"moves the answer toward the {other}"
            if leaning(effect) > 0 and not is_of_text
            else f"{way} {measure}"
        )
        return sentence(f"{_deed(effect)} {outcome}")
    if effect["site"] == "residual" and 0 < len(spans := _spans(effects)) <= _MOST_SPANS:
        return f"The residual stream carries most of the answer {in_words(spans)}."
    peers = [
        other
        for other in effects
        if other is not effect
        and other["significant"]
        and other["method"] == "exact"
        and _kind(other) == _kind(effect)
        and other["position"] == effect["position"]
        and abs(leaning(other)) >= _NOTABLE * leaning(effect)
        and effect["site"] not in ("residual", "embeddings")
    ]
    carrying = [effect, *[other for other in peers if leaning(other) > 0][:2]]
    against = [other for other in peers if leaning(other) < 0][:2]
    extent = "the answer" if leaning(effect) >= _MOSTLY else "part of the answer"
    said = f"{_names(carrying)} {'carry' if carrying[1:] else 'carries'} {extent}"
    said += _where(effect) * (effect["n_positions"] > 1)
    said += " straight to the output" if effect["path"] == "direct" else path_phrase(effect)
    if against:
        names = _names(against).removeprefix("heads ").removeprefix("head ")
        said += f", and {names} work{'s' * (len(against) == 1)} against it"
    return sentence(said)


def numbers(row: Row, effect: Row, measure: str, controls: str) -> str:
    start = f", which was {shown(effect['baseline'])}," * measure.endswith("generated text")
    said = f"{_deed(effect)} changes {measure}{start} by {estimate(row, 'estimate', ends='')}"
    if (fraction := effect["fraction"]) is not None and effect["effect"] == row["estimate"]:
        said += f", {percent(abs(fraction))} of what {swap(effect)} does"
        said += " but the other way" * (fraction < 0)
    counts = [f"{effect['n_significant']:,} of {effect['n_tried']:,} effects are significant"] * (
        effect["n_tried"] > 1
    )
    counts.append(counted(effect["n_examples"], "prompt"))
    return f"{sentence(said + controls)} {sentence('; '.join(counts))}"


def _spans(effects: list[Row]) -> list[str]:
    """What a patch of the residual stream is run to show: which token holds the swap, and when."""
    layers: dict[str, list[int]] = {}
    for effect in sorted(effects, key=lambda effect: effect["position_order"]):
        is_shown = effect["significant"] and effect["method"] == "exact"
        if effect["site"] == "residual" and is_shown and leaning(effect) > _MOSTLY:
            layers.setdefault(position_name(effect["position"]), []).append(effect["layer"])
    return [
        f"at {position} in {_layers(sorted(carrying))}" for position, carrying in layers.items()
    ]


def _layers(layers: list[int]) -> str:
    if len(layers) > 2 and layers[-1] - layers[0] == len(layers) - 1:
        return f"layers {layers[0]} to {layers[-1]}"
    return f"layer{'s' * (len(layers) > 1)} {in_words(map(str, layers))}"


def _deed(effect: Row) -> str:
    site = effect["site_name"]
    site += " together" * (effect["layer"] is None and not site.endswith("together"))
    if effect["type"] == "steer":
        return f"steering at {site}{_where(effect)} and scale {effect['scale']:g}"
    verb = _VERBS.get(effect["replacement"], f"applying {effect['type']} to")
    subspace = f"the subspace of “{effect['probe']}” in " if effect["probe"] else ""
    verb = "knocking out" if effect["type"] == "knockout" else verb
    return f"{verb} {subspace}{site}{_where(effect)}{path_phrase(effect)}"


def _where(effect: Row) -> str:
    if effect["position"] == "last" and effect["n_positions"] == 1:
        return ""
    return f" at {position_name(effect['position'])}"


def _kind(effect: Row) -> str:
    return str(effect["site"].partition(":")[0])


def _names(effects: list[Row]) -> str:
    """Such as "heads 8.10 and 7.9"."""
    names = [effect["site_name"] for effect in effects]
    noun = names[0].rpartition(" ")[0]
    if effects[0]["site"] == "residual":
        return f"the residual stream after {names[0]}"
    if not names[1:] or noun not in ("head", "MLP", "attention layer"):
        return in_words(names)
    return f"{noun}s {in_words(name.rpartition(' ')[2] for name in names)}"

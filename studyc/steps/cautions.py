"""What makes a cell's published verdict forced or fragile."""

from collections.abc import Iterator

from studyc.methods.shapes import N_FEATURES, has_few_turns
from studyc.steps.base import Row

ANSWER_CAUTION = (
    "what the `answer` setting removes depends on the answer, and can write a concept in"
)


def cautions_of(
    *, n_values: int, fit: Row, removal: Row, answer_removed: bool, little_removed: float
) -> Iterator[Row]:
    """Of a decodable cell, from its rows of `shape_fits` and `removals`."""

    def caution(name: str, claim: str, message: str) -> Row:
        return {"caution": name, "claim": claim, "message": message}

    if answer_removed:
        yield caution("answer setting", "decodability", ANSWER_CAUTION)
    if fit.get("selected"):
        shape, period = fit["named_shape"], fit.get("period")
        if n_values <= N_FEATURES[shape]:
            message = f"a {shape} can pass through any {n_values} centroids"
            yield caution("few values", "shape", message)
        if period and has_few_turns(n_values, period, closes=shape == "circle"):
            message = (
                f"the {shape} makes {n_values / period:.1f} turns, which a smooth curve can imitate"
            )
            yield caution("few turns", "shape", message)
    if fit.get("alpha_at_end"):
        message = (
            f"the prior variance of {fit['alpha']:g} is at an end of its grid, and may not fit"
        )
        yield caution("alpha at an end", "shape", message)
    if fit.get("noise_floored"):
        message = "a value's examples hardly vary, so `noise_floor` sets the evidence"
        yield caution("vanishing noise", "shape", message)
    if removal.get("forced"):
        message = (
            "it is a function of a related concept, whose centroids span its code in any model"
        )
        yield caution("function of a related concept", "ownership", message)
    if removal and removal["variance_removed"] < little_removed:
        message = (
            f"the removal takes {max(0, removal['variance_removed']):.0%} of the variance, "
            "so either verdict can come of it"
        )
        yield caution("nothing removed", "ownership", message)

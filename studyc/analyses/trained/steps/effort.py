"""The work of fitting a probe. An optimiser stops when it will, so these are typical amounts."""

from studyc.core.work import Work

from ..methods.readout import ProbeDesign
from ..methods.rule import TrainingRule

_LOGISTIC_PASSES = 1500  # over the examples, counting every fold and penalty
_DESCENT_STEPS = 2000


def fitting(
    design: ProbeDesign, rule: TrainingRule, examples: float, width: int, times: float = 1
) -> Work:
    outputs = design.hidden or design.roles * design.fillers
    decomposing = 6 * examples * width**2 + 15 * width**3
    if design.fit == "mean_difference":
        products, seconds = 0.0, 0.02 + 1e-8 * examples * width
    elif design.fit == "ridge":
        products, seconds = decomposing, 0.05
    elif design.fit == "logistic":
        products, seconds = (
            decomposing / 2
            + 4 * _LOGISTIC_PASSES * examples * min(width, examples) * max(outputs, 8),
            0.4,
        )
    else:
        steps = min(rule.max_steps, _DESCENT_STEPS + 10 * examples / rule.batch_size)
        products, seconds = (
            6 * steps * min(examples, rule.batch_size) * width * outputs,
            8e-4 * steps,
        )
    return Work(products=times * products, seconds=times * seconds)

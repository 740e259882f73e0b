"""The numbers of patching and ablation."""

from typing import Annotated

from pydantic import Field

from studyc.spec.thresholds import Thresholds


class PatchingThresholds(Thresholds):
    effect_level: Annotated[float, Field(ge=0.001, le=0.5)] = 0.05
    """The chance that an intervention calls any effect `significant` that is none."""
    gradient_checks: Annotated[int, Field(ge=0, le=1000)] = 10
    """How many of the largest first-order estimates are also computed exactly."""

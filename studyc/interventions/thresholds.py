"""The numbers of patching and ablation."""

from typing import Annotated

from pydantic import Field

from studyc.spec.thresholds import Thresholds

from .steps.damage import DamageRule


class PatchingThresholds(Thresholds):
    effect_level: Annotated[float, Field(ge=0.001, le=0.5)] = 0.05
    """The chance that an intervention calls any effect `significant` that is none."""
    gradient_checks: Annotated[int, Field(ge=0, le=1000)] = 10
    """How many of the largest first-order estimates are also computed exactly."""
    random_directions: Annotated[int, Field(ge=1, le=100)] = 5
    """How many random subspaces an audit tries, and how many random directions a steering does."""
    random_sets: Annotated[int, Field(ge=2, le=100)] = 10
    """How many random sets of sites a set that `top` or `all_but` chooses is compared with."""
    damaging_perplexity: Annotated[float, Field(gt=1)] = 5
    """A change has broken the text if it multiplies its perplexity by this, or more."""
    damaging_repetition: Annotated[float, Field(gt=0, le=1)] = 0.25
    """It has too if it raises the share of repeated pairs of tokens by this, or more."""
    differing_share: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    """For an audit: the share of the prompts' squared differences in the directions that differ."""

    @property
    def damage(self) -> DamageRule:
        return DamageRule(self.damaging_perplexity, self.damaging_repetition)

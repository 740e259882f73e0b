"""Attention knockout (Geva et al. 2023)."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from studyc.core.sites import PATTERN_WIDTH, PATTERNS, part_of
from studyc.data.prompts import Prompts
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Invalid, Several, Sites, one_or_more
from studyc.spec.positions import Attended, as_tokens
from studyc.spec.references import check_tokens_in
from studyc.spec.study import Study
from studyc.steps.positions import Position

from .operators import HookPoint, Operator
from .replacing import SiteIntervention

if TYPE_CHECKING:
    from torch import Tensor


class BlockAttention(Operator):
    """Rescaling the other weights gives what masking the scores before the softmax does."""

    to: tuple[Position, ...]

    def __call__(self, activations: "Tensor", hook: HookPoint) -> "Tensor":
        is_open = np.ones((len(activations), 1, PATTERN_WIDTH), dtype=np.float32)
        for row, prompt in enumerate(hook.prompts):
            is_open[row, 0, [token for each in self.to for token in each.span_in(prompt)]] = 0
        weights = activations.unflatten(1, (-1, PATTERN_WIDTH)) * activations.new_tensor(is_open)
        blocked: Tensor = weights / weights.sum(-1, keepdim=True).clamp(min=1e-37)
        return blocked.flatten(1)


class KnockoutIntervention(SiteIntervention):
    """Blocks attention from the tokens at `at` to some others, and measures the answer."""

    type: Literal["knockout"]
    """The kind of intervention."""
    to: Annotated[Several[Attended], Field(min_length=1), one_or_more(str)]
    """Positions or fields, which are all blocked at once."""
    sites: Sites = ("all_patterns",)
    """Whose attention is blocked: all heads of a layer, each of its `patterns`, or `pattern:3`."""

    @model_validator(mode="after")
    def _changes_patterns(self) -> Self:
        if self.top:
            raise Invalid("another analysis ranks no patterns", "list them in `together`")
        for name in (name for name in self.site_names if part_of(name) not in PATTERNS):
            hint = "use `all_patterns`, `patterns`, or one such as `pattern:3`"
            raise Invalid(f"`{name}` has no attention to block", hint)
        return self

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        super().check_keys(name, study, findings)
        for task in {task for _, task in self.covered(study)}:
            for index, text in enumerate(self.to):
                at = ("interventions", name, "to", index)
                check_tokens_in(study, task, as_tokens(text), at, findings)

    def operator_for(self, prompts: Prompts) -> Operator:
        return BlockAttention(tuple(Position.parse(as_tokens(text), prompts) for text in self.to))

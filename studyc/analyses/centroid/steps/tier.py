"""Grades a fit: the conditions of Tier A for a selected shape, else the test for Tier C."""

from dataclasses import asdict

from studyc.core.steps import Artifact, Context, Step
from studyc.core.work import DataSizes, Work

from ..methods.dimension import DimensionRule, estimate_dimension
from ..methods.tiers import TierRule, assess_support
from .shape import FitShapes, Fitting


class Tier(Step):
    kind = "tier"

    fitting: Fitting
    shape: FitShapes
    rule: TierRule
    dimension_rule: DimensionRule
    seed: int

    def work(self, sizes: DataSizes) -> Work:
        return Work(seconds=0.03 + 1e-5 * sizes.examples)

    def compute(self, context: Context) -> Artifact:
        if (fitted := self.fitting.fit(context)) is None:
            return Artifact()
        fit, z, codes = fitted
        if context.read(self.shape).reason is not None:
            dimension = estimate_dimension(z, self.dimension_rule, seed=self.seed)
            return Artifact(tables={"dimensions": [asdict(dimension)]})

        support = assess_support(fit.comparison, z, codes, self.rule, seed=self.seed)
        reason = None
        if support.held_out_ratio > self.rule.held_out_factor:
            reason = f"its held-out error is {support.held_out_ratio:.2f} times another shape's"
        elif not support.stable:
            reason = "another shape wins when the prior or the period is varied"
        elif support.names is None:
            reason = f"neither it nor its family clearly leads (the {support.runner_up} is next)"
        return Artifact(tables={"shape_support": [asdict(support)]}, reason=reason)

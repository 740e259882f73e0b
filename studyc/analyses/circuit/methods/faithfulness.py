"""How much of what the model does a circuit does alone."""

from dataclasses import dataclass

import numpy as np

from studyc.core.arrays import Floats, Ints
from studyc.stats.comparisons import Comparison, compare_lead, compare_random, large_effect
from studyc.stats.intervals import Estimate, count_units, mean_of

MIB_SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""The sizes over which MIB (Mueller et al. 2025) takes its areas."""
_NO_GAP = 1e-6


@dataclass(frozen=True, eq=False)
class Yardstick:
    """Each example's measure in the whole model, and in the empty circuit."""

    model: Floats
    empty: Floats
    units: Ints

    @property
    def gaps(self) -> Floats:
        return self.model - self.empty

    @property
    def has_gap(self) -> bool:
        return bool(abs(self.gaps.mean()) > _NO_GAP)

    def faithfulness(self, values: Floats) -> Estimate:
        """A ratio of two means, with the delta method's interval."""
        share = float((values - self.empty).mean() / self.gaps.mean())
        residuals = (values - self.empty - share * self.gaps) / self.gaps.mean()
        return mean_of(share + residuals, self.units)

    def comparisons(
        self, values: Floats, random: Floats, *, sign: float, tolerance: float, measure: str
    ) -> tuple[Comparison, ...]:
        """That there is a gap of this `sign`, and that the circuit closes about all of it.

        The two bounds are tested as differences, which stays exact when the gap is uncertain.
        `random` has the values of random circuits, (draws, examples).
        """
        n_units = count_units(self.units)
        closed, gaps = sign * (values - self.empty), sign * self.gaps

        def exceeds_zero(leads: Floats, large: float, failure: str) -> Comparison:
            test = compare_lead("", None, mean_of(leads, self.units), n_units, large)
            return Comparison("the empty circuit", None, test.p_value, test.is_decisive, failure)

        tests = (
            exceeds_zero(
                gaps, large_effect(measure), "the counterfactual is not shown to change the measure"
            ),
            exceeds_zero(
                closed - (1 - tolerance) * gaps,
                0,
                f"it is not shown to do {1 - tolerance:.0%} of what the model does",
            ),
            exceeds_zero(
                (1 + tolerance) * gaps - closed,
                0,
                f"it may do more than {1 + tolerance:.0%} of what the model does",
            ),
        )
        shares = [(each - self.empty) / self.gaps.mean() for each in (values, random)]
        return (*tests, compare_random("random circuits", shares[0], shares[1], self.units, 0.1))


def area(by_share: Floats) -> Floats:
    """Under a curve over `MIB_SHARES`, which are its last axis."""
    return np.asarray((by_share[..., 1:] + by_share[..., :-1]) / 2 @ np.diff(MIB_SHARES))

"""How a search is trained."""

from dataclasses import dataclass

_WARMING_UP = 0.1


@dataclass(frozen=True)
class SearchRule:
    steps: int
    batch_size: int
    learning_rate: float

    def rate_at(self, step: int) -> float:
        """It rises for the first tenth of the steps, and then falls to zero."""
        warm = int(_WARMING_UP * self.steps)
        share = step / warm if step < warm else (self.steps - step) / (self.steps - warm)
        return self.learning_rate * share

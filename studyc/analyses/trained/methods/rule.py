"""The thresholds of training, apart from the learners so that planning needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingRule:
    learning_rate: float
    weight_decay: float
    batch_size: int
    validate_every: int
    patience: int
    min_improvement: float
    max_epochs: int | None
    max_steps: int
    ridge_penalties: tuple[float, ...]
    logistic_penalties: tuple[float, ...]
    penalty_folds: int

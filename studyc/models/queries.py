"""What is asked of a model, and what comes back, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from studyc.core.featurizers import Featurizer
from studyc.core.sites import Site

Tokens: TypeAlias = tuple[int, ...]
Recall: TypeAlias = Callable[[str, Callable[[], NDArray[Any]]], NDArray[Any]]
"""Gives what was computed under a name before, or else computes it."""


@dataclass(frozen=True, slots=True)
class Query:
    """A context, and the tokens that should follow it, which are teacher-forced."""

    context: Tokens
    targets: Tokens = ()
    positions: tuple[int | range, ...] = ()
    """Those to read, or to edit with the earliest first. A range stands for its tokens' mean."""
    look_past: bool = False
    """Also predict the token after the targets."""
    mask: int | None = None
    """Where in the context an encoder predicts its one target."""

    @property
    def tokens(self) -> Tokens:
        return self.context + (self.targets if self.look_past else self.targets[:-1])

    @property
    def spans(self) -> list[range]:
        return [at if isinstance(at, range) else range(at, at + 1) for at in self.positions]

    @property
    def cut(self) -> int:
        """The first token that a pass with a change must run again."""
        return min(self.spans[0].start, self.scored.start)

    @property
    def scored(self) -> range:
        """The positions whose predictions are wanted."""
        start = len(self.context) - 1 if self.mask is None else self.mask
        return range(start, start + len(self.targets) + self.look_past)


@dataclass(frozen=True)
class Score:
    predicted: Tokens
    """The top token at each scored position."""
    logit: float
    """The sum of the targets' logits, normalised to log-probabilities where that is asked for."""

    def as_row(self, length: int) -> list[float]:
        return [self.logit, *self.predicted, *[-1] * (length - len(self.predicted))]

    @classmethod
    def of(cls, row: list[float]) -> "Score":
        return cls(tuple(int(token) for token in row[1:] if token >= 0), row[0])


@dataclass(frozen=True, eq=False)
class Edit:
    """Sets some features of a site's activation, at each query's one position."""

    site: Site
    featurizer: Featurizer
    features: NDArray[np.float32]
    """What each query's become, (queries, features)."""
    predicts: bool = True
    """Without it only the targets' logits are computed, and `Score.predicted` is empty."""


@dataclass(frozen=True, eq=False)
class Shifts:
    """Trials that each add a weighted sum of directions at one position, at several sites."""

    sites: tuple[Site, ...]
    directions: NDArray[np.float32]
    """(sites, queries, directions, width)."""
    amounts: NDArray[np.float32]
    """(sites, queries, trials, directions)."""


def common_length(first: Tokens, second: Tokens) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))

"""Examples that are too many to store: each position of each of a stream of sequences."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Ints
from studyc.data.splits import Part
from studyc.data.targets import Structure

if TYPE_CHECKING:
    from studyc.models.checkpoints import Checkpoint
    from studyc.planning.planner import Planner, ReadPoint
    from studyc.steps.editors import Editor
    from studyc.steps.feeds import StreamFeed

MOST_HELD_OUT = (512, 1000)
"""Sequences for validation and the test, by default. Validation is held in memory."""


class Sequences(Protocol):
    """Both arrays are (sequences, positions)."""

    @property
    def tokens(self) -> Ints: ...

    @property
    def present(self) -> NDArray[np.bool_]:
        """Which positions a sequence is long enough to have."""


B = TypeVar("B", bound=Sequences)


@dataclass(frozen=True, eq=False)
class Stream(Generic[B]):
    """Makes its sequences a few at a time. Its fields enter the keys of the steps that read it."""

    structure: ClassVar[Structure]
    """That of its one concept."""
    length: ClassVar[int]
    """The most positions of a sequence."""
    sizes: dict[Part, int]
    is_drawn: bool
    """Whether its sequences are drawn at random, and are no fixed set."""
    seed: int

    def batches(self, parts: Iterable[Part], size: int = 4096) -> Iterator[B]:
        """The same sequences in the same order, whatever the `size`."""
        raise NotImplementedError

    def values(self, batch: B) -> NDArray[Any]:
        """The index of each role's filler, (sequences, positions, roles)."""
        raise NotImplementedError

    def identities(self, batch: B) -> NDArray[np.uint64]:
        """A hash of each present position, equal wherever a probe must not meet both."""
        raise NotImplementedError

    def why_unreadable(self, checkpoint: "Checkpoint") -> str | None:
        """What a model needs to read the tokens, if this one lacks it."""
        raise NotImplementedError

    def plan_baseline(self, point: "ReadPoint", planner: "Planner") -> None:
        """May add a step that says how well the model predicts the stream."""

    def editor(self, feed: "StreamFeed", point: "ReadPoint", planner: "Planner") -> "Editor":
        raise NotImplementedError

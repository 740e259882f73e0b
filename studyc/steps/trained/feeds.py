"""Where trained probes get their examples: a captured layer, or games run as they are needed."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from studyc.methods.arrays import LEFT_OUT, Ints, draws
from studyc.models.checkpoints import Weights
from studyc.steps.base import Artifact, Context, Inputs, Step
from studyc.steps.splits import Share, Unseen
from studyc.steps.synthetic import RandomCode
from studyc.steps.views import View
from studyc.tasks.othello.collection import Collection
from studyc.tasks.othello.games import Games
from studyc.tasks.splits import PARTS, Part
from studyc.tasks.targets import BOARD_STRUCTURE

if TYPE_CHECKING:
    from torch import Tensor

_GAMES_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Sample:
    read: Callable[[Set[int]], dict[int, "Tensor"]]
    """The activations of some layers, each (examples, width)."""
    values: NDArray[Any]
    shuffled: NDArray[Any]
    """The values dealt to the examples at random, alike in every epoch."""
    fresh: NDArray[np.bool_]
    """False for an example whose activation the probe has met before."""
    examples: Ints
    """Each one's row in its source; of a position, the number of moves that led to it."""
    groups: Ints | None = None
    """Numbers the examples of a table that a split keeps together."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Values(Step):
    """Stores a target, so that probes are keyed by it and not by its definition."""

    kind = "values"
    batched_over = ("concept", "form")

    values: NDArray[Any]
    present: NDArray[np.bool_]

    def compute(self, context: Context) -> Artifact:
        return Artifact({"values": self.values, "present": self.present})


@dataclass(frozen=True, eq=False)
class TableFeed(Inputs):
    view: View
    target: Values
    share: Share
    met: Share | None
    seed: int

    def members(self, context: Context) -> Ints:
        usable = (self.view.row_of(context) != LEFT_OUT) & context.read(self.target).arrays[
            "present"
        ]
        members = self.share.members(context)
        return np.intersect1d(members, np.flatnonzero(usable))

    def why_empty(self, context: Context) -> str | None:
        # A task that is only tested on needs no split, whatever else trains on it.
        steps = [self.view.selection, *([] if self.share.parts == PARTS else [self.share.split])]
        steps += [] if self.met is None else [self.met.split]
        if reason := next(filter(None, (context.read(step).reason for step in steps)), None):
            return reason
        if not self.members(context).size:
            return f"no example with a value is kept for {' or '.join(self.share.parts)}"
        return None

    def samples(
        self, context: Context, size: int | None = None, epoch: int = 0
    ) -> Iterator[Sample]:
        """All at once, or in batches whose order differs between epochs."""
        import torch

        def load() -> "Tensor":
            return torch.from_numpy(
                context.read(self.view.activations).arrays["activations"]
            ).float()

        activations, members = context.hold(self.view.activations, load), self.members(context)
        values = context.read(self.target).arrays["values"][members]
        fresh, rows = np.ones(len(members), dtype=bool), self.share.source_rows(context)[members]
        if self.met is not None:
            identities = context.read(self.share.split).arrays["identities"][members]
            fresh = ~np.isin(identities, self.met.identities(context))
        shuffled = _shuffled(values, fresh, draws(self.seed, "shuffle", self.share.parts))

        groups = context.read(self.share.split).arrays["groups"][members]

        def read(at: Ints, layers: Set[int]) -> dict[int, "Tensor"]:
            return dict.fromkeys(layers, activations[members[at]])

        order = np.arange(len(members))
        if size is not None:
            draws(self.seed, "order", epoch).shuffle(order)
        # Even batches: a last one of two examples would jolt the weights just before a validation.
        for at in np.array_split(order, -(-len(order) // (size or len(order)))):
            yield Sample(
                partial(read, at), values[at], shuffled[at], fresh[at], rows[at], groups[at]
            )


@dataclass(frozen=True, eq=False)
class GameFeed(Inputs):
    games: Collection
    parts: tuple[Part, ...]
    reader: Weights | RandomCode
    unseen: Unseen | None

    def why_empty(self, context: Context) -> str | None:
        if self.unseen is not None and not context.read(self.unseen).arrays["fresh"].any():
            return f"the probe was fitted to every position of the {self.parts[-1]} games"
        return None

    def batches(
        self, context: Context, size: int | None
    ) -> Iterator[tuple[Games, NDArray[np.bool_]]]:
        """Games, and which of their positions are there and new: (games, positions)."""
        fresh = None if self.unseen is None else context.read(self.unseen).arrays["fresh"]
        for games in self.games.batches(self.parts, size or _GAMES_AT_ONCE):
            usable = games.present
            if fresh is not None:
                usable[games.present], fresh = np.split(fresh, [games.present.sum()])
            yield games, usable

    def samples(
        self, context: Context, size: int | None = None, epoch: int = 0
    ) -> Iterator[Sample]:
        for index, (games, usable) in enumerate(self.batches(context, size)):
            boards = games.boards(self.games.labels)[games.present].astype(np.int64)
            fresh, rng = usable[games.present], draws(self.games.seed, "shuffle", self.parts, index)
            read = partial(self._read, context, games, boards)
            moves = np.nonzero(games.present)[1] + 1
            yield Sample(read, boards, _shuffled(boards, fresh, rng), fresh, moves)

    def _read(
        self, context: Context, games: Games, boards: Ints, layers: Set[int]
    ) -> dict[int, "Tensor"]:
        import torch

        if isinstance(code := self.reader, RandomCode):
            vectors = context.hold(code, lambda: torch.from_numpy(code.vectors(BOARD_STRUCTURE)))
            chosen = torch.eye(vectors.shape[1])[boards].flatten(1).to(context.device)
            return dict.fromkeys(layers, chosen @ vectors.flatten(0, 1).to(context.device))
        found = context.model(code).read_everywhere(games.tokens, layers)
        if (present := games.present.ravel()).all():
            return found
        return {layer: x[np.flatnonzero(present)] for layer, x in found.items()}


Feed: TypeAlias = TableFeed | GameFeed


def _shuffled(
    values: NDArray[Any], among: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[Any]:
    shuffled = values.copy()
    shuffled[among] = rng.permutation(values[among])
    return shuffled

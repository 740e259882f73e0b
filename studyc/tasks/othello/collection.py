"""A task's games, split into parts and made a few at a time, so that memory does not grow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from studyc.spec.diagnostics import Findings
from studyc.spec.study import Study
from studyc.tasks.othello import rules
from studyc.tasks.othello.files import read_games
from studyc.tasks.othello.games import Games, Moves, random_games, replay
from studyc.tasks.splits import PARTS, Part, part_sizes

_MADE_AT_ONCE = 4096
_MOST_HELD_OUT = (512, 1000)  # by default; validation is held in memory
_STREAM = 3  # `train-othello` draws from others, so no seed tests a model on its training games
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Collection:
    sizes: dict[Part, int]
    recorded: Moves | None
    """A file's games, shuffled. Without them, games are random."""
    boards: Literal["played", "independent"]
    labels: Literal["mover", "parity"]
    seed: int

    def batches(self, parts: Iterable[Part], size: int = _MADE_AT_ONCE) -> Iterator[Games]:
        """The same games in the same order, whatever the `size`."""
        for part in parts:
            for start in range(0, self.sizes[part], _MADE_AT_ONCE):
                games = self._make(part, start, min(_MADE_AT_ONCE, self.sizes[part] - start))
                yield from (games[first : first + size] for first in range(0, len(games), size))

    def identities(self, games: Games) -> NDArray[np.uint64]:
        """A hash of each position's labelled board. The same moves give the same board."""
        current, other = games.discs(self.labels)
        mixed = current * _ODD
        return np.asarray(((mixed ^ mixed >> np.uint64(32)) * _ODD + other)[games.present])

    def _make(self, part: Part, start: int, count: int) -> Games:
        rng = np.random.default_rng([self.seed, _STREAM, PARTS.index(part), start])
        if self.recorded is None:
            games = random_games(count, rng)
        else:
            start += sum(self.sizes[earlier] for earlier in PARTS[: PARTS.index(part)])
            games = replay(self.recorded[start : start + count])
        if self.boards == "played":
            return games
        colours = rng.integers(3, size=(*games.moves.shape, 64), dtype=np.int8)
        return replace(games, mover=rules.pack(colours == 1), opponent=rules.pack(colours == 2))


def collect_games(study: Study, name: str, findings: Findings) -> Collection | None:
    task, at = study.tasks[name], ("tasks", name)
    spec, here = task.examples.othello, (*at, "examples", "othello", "file")
    assert spec is not None
    count, recorded = spec.games or 0, None
    if spec.file is not None:
        with findings.reporting(here):
            recorded = read_games(Path(spec.file), spec.encoding, lambda m: findings.warn(here, m))
        if recorded is None:
            return None
        count, recorded = len(recorded), np.random.default_rng(study.seed).permutation(recorded)
    sizes = part_sizes(count, task.split.validation, task.split.test, _MOST_HELD_OUT)
    if recorded is not None and not study.trains_on(name):
        sizes = {"train": 0, "validation": 0, "test": count}
    elif sizes["train"] < 1:
        message = f"`validation` and `test` leave none of the {count:,} games to train on"
        findings.error((*at, "split"), message, "add games, or hold out fewer", at_key=True)
    return Collection(sizes, recorded, spec.boards, spec.labels, study.seed)

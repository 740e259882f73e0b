"""The rules, on arrays of bitboards. Bit 8·row + column is a square, and letters name the rows."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bits: TypeAlias = NDArray[np.uint64]

BLACK_START = np.uint64(1 << 28 | 1 << 35)
WHITE_START = np.uint64(1 << 27 | 1 << 36)
CENTRE = (27, 28, 35, 36)

_ALL = (1 << 64) - 1
_FIRST_COLUMN = 0x0101010101010101
# A step sideways must not wrap round to the far edge of another row.
_LANDS_ON = {-1: _ALL ^ _FIRST_COLUMN << 7, 0: _ALL, 1: _ALL ^ _FIRST_COLUMN}
_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]


def legal_moves(mover: Bits, opponent: Bits) -> Bits:
    reached = np.zeros_like(mover)
    for direction in _DIRECTIONS:
        reached |= _step(_run(mover, opponent, direction), direction)
    return reached & ~(mover | opponent)


def play(mover: Bits, opponent: Bits, move: Bits) -> tuple[Bits, Bits]:
    """The discs after a legal move, those of the other player first."""
    flipped = np.zeros_like(mover)
    for direction in _DIRECTIONS:
        run = _run(move, opponent, direction)
        flipped |= run * (_step(run, direction) & mover != 0)
    return opponent ^ flipped, mover | flipped | move


def next_turn(mover: Bits, opponent: Bits) -> tuple[Bits, NDArray[np.bool_]]:
    """The moves that can come next, and whether they are the opponent's because of a pass."""
    moves = legal_moves(mover, opponent)
    stuck = moves == 0
    moves[stuck] = legal_moves(opponent[stuck], mover[stuck])
    return moves, stuck & (moves != 0)


def is_connected(discs: Bits) -> NDArray[np.bool_]:
    """Whether every disc is joined to the centre, diagonals included."""
    reached = discs & (BLACK_START | WHITE_START)
    while True:
        grown = reached.copy()
        for direction in _DIRECTIONS:
            grown |= _step(reached, direction) & discs
        if np.array_equal(grown, reached):
            return np.asarray(reached == discs)
        reached = grown


def unpack(bits: Bits) -> NDArray[np.bool_]:
    """Adds a last axis of 64 squares."""
    octets = np.ascontiguousarray(bits, dtype="<u8")[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1, bitorder="little").view(np.bool_)


def pack(squares: NDArray[np.bool_]) -> Bits:
    octets = np.packbits(squares, axis=-1, bitorder="little")
    return np.ascontiguousarray(octets).view("<u8")[..., 0].astype(np.uint64)


def _step(bits: Bits, direction: tuple[int, int]) -> Bits:
    down, right = direction
    distance = 8 * down + right
    moved = bits << np.uint64(distance) if distance > 0 else bits >> np.uint64(-distance)
    return moved & np.uint64(_LANDS_ON[right])


def _run(start: Bits, through: Bits, direction: tuple[int, int]) -> Bits:
    """The unbroken line of `through` that begins one step from `start`."""
    run = _step(start, direction) & through
    for _ in range(5):
        run |= _step(run, direction) & through
    return run

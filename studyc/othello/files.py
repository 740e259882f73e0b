"""Reads games from PGN, or from a file with a game in each row. No game is dropped in silence."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.source import ENCODING_HINT, read_text, split_lines

from .games import N_MOVES, NO_MOVE, IllegalMove, Moves, replay

Record = tuple[int, str]
"""The line on which a game begins, and its moves run together."""

_REPLAYED_AT_ONCE = 8192
_MOVES = re.compile(r"([a-h][1-8])+")
_LIKE_A_GAME = re.compile(r"([a-z]\d[\s,;|\"]*){3}")
_LIKE_A_MOVE = re.compile(r"[a-z](.|\d.*)")
_TAG = re.compile(r'\[\w+ +("([^"\\\n]|\\.)*" *|[^\]\n]*)\]')
_COMMENT = re.compile(r"\{[^}]*\}|;.*")
_PASS = re.compile(r"\b(pass|pa|ps)\b|--")
_PGN_WORD = re.compile(r"(?P<number>\d+)\.+|(?P<result>[\d/]+-[\d/]+|\*)|\S+")


def read_games(path: Path, encoding: str, warn: Callable[[str], None]) -> Moves:
    text = re.sub(
        r"\r\n?", "\n", read_text(path, limits.FILE_BYTES, encoding, ENCODING_HINT).lower()
    )
    is_pgn = path.suffix.lower() == ".pgn" or re.search(rf"(?m)^\s*{_TAG.pattern}", text)
    found = _pgn_records(text, path) if is_pgn else _row_records(text, path, warn)
    records = list(islice(found, limits.EXAMPLES.most + 1))
    if not records:
        raise UserError(f"{path} holds no games", "write a game in each row, such as `f5d6c3`")
    limits.EXAMPLES.check(len(records), str(path))

    def illegal(game: int, turn: int) -> UserError:
        line, written = records[game]
        move = written[2 * turn : 2 * turn + 2]
        message = f"move {turn + 1} of game {game + 1}, `{move}`, is illegal"
        return UserError(
            f"{message} (the game begins on line {line} of {path})", "mend or remove it"
        )

    moves = np.full((len(records), N_MOVES), NO_MOVE, dtype=np.int8)
    for game, (_, written) in enumerate(records):
        letters = np.frombuffer(written[: 2 * N_MOVES].encode(), dtype=np.uint8)
        moves[game, : len(letters) // 2] = 8 * (letters[::2] - ord("a")) + letters[1::2] - ord("1")
    for start in range(0, len(moves), _REPLAYED_AT_ONCE):
        try:
            replay(moves[start : start + _REPLAYED_AT_ONCE])
        except IllegalMove as error:
            raise illegal(start + error.game, error.turn) from None
    for game, (_, written) in enumerate(records):
        if len(written) > 2 * N_MOVES:
            raise illegal(game, N_MOVES)
    return moves


def _pgn_records(text: str, path: Path) -> Iterator[Record]:
    """A game ends at its result, at the next tag, or where the numbers begin again."""
    text = _TAG.sub("*", text)
    text = _PASS.sub(" ", _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text))
    start, written = 0, ""
    for number, line in enumerate(split_lines(text + "\n*"), start=1):
        for word in _PGN_WORD.finditer(line):
            if written and (word["result"] or word[0] == "1."):
                yield start, written
                written = ""
            elif not word["result"] and not word["number"]:
                if not _MOVES.fullmatch(word[0]):
                    raise _no_move(number, path, word[0])
                start = start if written else number
                written += word[0]


def _row_records(text: str, path: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    """Other cells, such as names and scores, may stand beside the moves."""
    started = False
    for number, line in enumerate(split_lines(text), start=1):
        cells = [re.sub(r'[\s"]', "", cell) for cell in re.split(r"[,;\t|]", _PASS.sub(" ", line))]
        if not any(cells):
            continue
        places = [index for index, cell in enumerate(cells) if _MOVES.fullmatch(cell)]
        if spoilt := [c for c in cells if _LIKE_A_GAME.match(c) and not _MOVES.fullmatch(c)]:
            raise _no_move(number, path, spoilt[0][_valid_length(spoilt[0]) :][:2])
        if games := [cells[index] for index in places if len(cells[index]) > 2]:
            if len(games) > 1:
                raise UserError(f"line {number} of {path} holds two games", "give each a row")
            yield number, games[0]
        elif places:  # a move in each cell
            alike = [cell for cell in cells[places[0] :] if _LIKE_A_MOVE.fullmatch(cell)]
            if strays := [cell for cell in alike if not _MOVES.fullmatch(cell)]:
                raise _no_move(number, path, strays[0])
            yield number, "".join(cells[index] for index in places)
        elif started:
            raise _no_move(number, path, line.strip())
        else:
            if not re.search(r"moves?|games?|transcript", line):
                warn(f"line {number} of {path} is read as a title, not a game: {line.strip()[:60]}")
            continue
        started = True


def _valid_length(written: str) -> int:
    found = _MOVES.match(written)
    return found.end() if found else 0


def _no_move(line: int, path: Path, written: str) -> UserError:
    hint = "a move is a letter from a to h and a digit from 1 to 8"
    return UserError(f"line {line} of {path} has `{written[:40]}` in place of a move", hint)

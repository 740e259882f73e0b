"""Writes a file so that it appears whole or not at all, and notices one that changes."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from uuid import uuid4

from safetensors import SafetensorError

from studyc.errors import UserError, first_line

DRAFT = re.compile(r"[0-9a-f]{32}\.partial")

PathName = str | PathLike[str]
Stamp = tuple[tuple[int, int], ...]


class CannotWrite(UserError):
    """A folder is full or read-only, so no step can go on."""


@contextmanager
def drafting(parent: Path) -> Iterator[Path]:
    """A folder for unfinished files, named so that `clean` knows one that a killed run left."""
    folder = parent / f"{uuid4().hex}.partial"
    with writing_to(parent):
        folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` afterwards."""
    with drafting(path.parent) as folder, writing_to(path.parent):
        yield (draft := folder / path.name)
        draft.chmod(folder.stat().st_mode & 0o666)  # safetensors would let only the owner read it
        draft.replace(path)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def writing_to(folder: Path, *failures: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (OSError, SafetensorError, *failures)
    try:
        yield
    except caught as error:
        hint = "free some space, or choose another folder with `--out`; finished work is kept"
        raise CannotWrite(f"cannot write to {folder}: {first_line(error)}", hint) from None


def stamp_of(files: Iterable[Path]) -> Stamp:
    return tuple((status.st_size, status.st_mtime_ns) for status in map(Path.stat, files))


def check_unchanged(path: Path, before: Stamp, now: Stamp) -> None:
    """What was made from new content would otherwise be cached under the old content's key."""
    if before != now:
        raise UserError(f"{path} has changed since the run began", "run the study again")

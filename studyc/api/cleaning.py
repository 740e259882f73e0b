"""Frees the cache that a study no longer needs."""

from dataclasses import dataclass
from pathlib import Path

from studyc.api.preparing import StudySource, prepare, read, with_variants
from studyc.api.sharing import other_studies
from studyc.core.files import PathName
from studyc.engine.cleaning import remove, stale_files
from studyc.errors import UserError
from studyc.models.devices import choose_hardware


@dataclass(frozen=True)
class Cleaning:
    folder: Path
    stale: dict[Path, int]
    """What was freed, or would be, with its bytes."""
    kept_bytes: int
    """What is left of the cache."""
    names: dict[Path, str]
    """For each of `stale`, the step that wrote it."""


def clean(
    study: StudySource,
    *,
    out: PathName | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    dry_run: bool = False,
    force: bool = False,
    robust: bool = False,
) -> Cleaning:
    """Removes the artifacts that no step of the study needs, and what killed runs left.

    `study`, `out`, `device`, `trust_remote_code`: As for `run`.
    `dry_run`: Lists the files, and removes none.
    `force`: Goes on although another study file runs in the folder too.
    `robust`: Also keeps what the variants of `robust` need.
    """
    ready = prepare(read(study), out, choose_hardware(device), trusted=trust_remote_code)
    ready = with_variants(ready, robust=robust, trusted=trust_remote_code)
    if not ready.index.cache.folder.is_dir():
        raise UserError(
            f"there is no cache in {ready.folder}", "name the run's folder with `--out`"
        )
    if not force and (others := other_studies(ready)):
        raise UserError(
            f"{others[0]} also runs in {ready.folder}, and would lose its cache",
            "give one of them another `name`, or pass `--force`",
        )
    with ready.locked():
        stale = stale_files(ready.plan, ready.index, ready.folder)
        names = {
            path: "an unfinished file"
            if path.is_dir()
            else ready.index.cache.name_of(path) or "a result of an earlier studyc"
            for path in stale
        }
        if not dry_run:
            remove(stale)
        kept = [path for path, *_ in ready.index.cache.files() if path not in stale]
        return Cleaning(ready.folder, stale, sum(path.lstat().st_size for path in kept), names)

"""From a study to its plan, and the folder that it runs in."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from studyc.engine.cache import Cache
from studyc.engine.ledger import Ledger
from studyc.errors import UserError
from studyc.files import writing_to
from studyc.models.devices import Hardware
from studyc.planning.building import build_plan
from studyc.planning.checking import CheckedStudy, check_study
from studyc.planning.footprint import Footprint, estimate
from studyc.planning.plan import Plan
from studyc.planning.subjects import Subject, resolve_subjects

PathName: TypeAlias = str | PathLike[str]
StudySource: TypeAlias = PathName | Mapping[str, Any]
"""A study file, or what one would hold. Paths in a mapping are relative to the working folder."""


@dataclass(frozen=True)
class Prepared:
    checked: CheckedStudy
    subjects: list[Subject]
    plan: Plan
    folder: Path
    device: str
    ledger: Ledger

    def footprint(self) -> Footprint:
        steps = [step for step in self.plan.steps if not self.ledger.is_cached(step)]
        return estimate(self.checked, self.subjects, steps)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Locks the folder. The system frees the lock when its holder dies."""
        cache = self.ledger.cache.folder
        with writing_to(self.folder):
            cache.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(cache / "lock").acquire(blocking=False)
            except Timeout:
                hint = "wait for it, or choose another `--out`"
                raise UserError(f"another run is using {self.folder}", hint) from None
        with lock:
            yield


def read(study: StudySource) -> CheckedStudy:
    return check_study(study if isinstance(study, Mapping) else Path(study))


def prepare(
    checked: CheckedStudy,
    out: PathName | None,
    hardware: Hardware,
    *,
    trusted: bool = False,
    must_reach: bool = True,
) -> Prepared:
    subjects = resolve_subjects(checked, hardware, trusted=trusted, must_reach=must_reach)
    folder = Path("runs", checked.study.name) if out is None else Path(out)
    ledger = Ledger(Cache(folder / "cache"))
    return Prepared(
        checked, subjects, build_plan(checked, subjects), folder, hardware.device, ledger
    )

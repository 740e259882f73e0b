"""From a study to its plan, and the folder that it runs in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from studyc.core.files import PathName, writing_to
from studyc.core.plan import Plan
from studyc.core.steps import Step
from studyc.engine.cache import Cache
from studyc.engine.index import CacheIndex
from studyc.engine.keys import first_of_their_kind
from studyc.errors import UserError
from studyc.models.devices import Hardware
from studyc.planning.building import build_plan
from studyc.planning.checking import CheckedStudy, check_study
from studyc.planning.footprint import Footprint, estimate
from studyc.planning.models import ResolvedModel, resolve_models
from studyc.planning.variants import PlannedVariant, joined, plan_variants, usual_variants

StudySource: TypeAlias = PathName | Mapping[str, Any]
"""A study file, or what one would hold. Paths in a mapping are relative to the working folder."""


@dataclass(frozen=True)
class Prepared:
    checked: CheckedStudy
    models: list[ResolvedModel]
    plan: Plan
    folder: Path
    hardware: Hardware
    index: CacheIndex
    variants: Sequence[PlannedVariant] = ()
    """The plan has their steps too."""

    @property
    def device(self) -> str:
        return self.hardware.device

    def footprint(self) -> Footprint:
        """Variants may come to share more than can be foreseen, so they add to the most alone."""
        due = self.due()
        as_written = estimate(
            self.checked, self.models, [step for step in due if not step.study_variant]
        )
        others = [
            estimate(
                each.checked, each.models, [s for s in due if s.study_variant == each.variant.name]
            )
            for each in self.variants
            if each.checked
        ]
        most = sum(each.disk_most for each in (as_written, *others))
        return Footprint(
            as_written.disk_least, most, max(each.memory for each in (as_written, *others))
        )

    def due(self) -> list[Step]:
        """The steps that are not cached, but for those of a variant that equal earlier ones."""
        firsts = first_of_their_kind(self.plan.steps) if self.variants else set()
        missing = [step for step in self.plan.steps if not self.index.is_cached(step)]
        return [step for step in missing if not step.study_variant or step in firsts]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder. The system frees the lock when its holder dies."""
        cache = self.index.cache.folder
        with writing_to(self.folder):
            cache.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(cache / "lock").acquire(blocking=False)
            except Timeout:
                hint = "wait for it, or choose another `--out`"
                raise UserError(f"another run is using {self.folder}", hint) from None
        with lock:
            yield


def read(study: StudySource, *, download: bool = True) -> CheckedStudy:
    return check_study(study if isinstance(study, Mapping) else Path(study), download=download)


def prepare(
    checked: CheckedStudy,
    out: PathName | None,
    hardware: Hardware,
    *,
    trusted: bool = False,
    must_reach: bool = True,
) -> Prepared:
    models = resolve_models(checked, trusted=trusted, must_reach=must_reach)
    folder = Path("runs", checked.study.name) if out is None else Path(out)
    index = CacheIndex(Cache(folder / "cache"))
    return Prepared(checked, models, build_plan(checked, models), folder, hardware, index)


def with_variants(
    ready: Prepared, *, robust: bool, trusted: bool, must_reach: bool = True
) -> Prepared:
    checked = ready.checked
    further = usual_variants(checked.study, ready.models) if robust else ()
    variants = plan_variants(checked, ready.plan, further, trusted=trusted, must_reach=must_reach)
    for each in (each for each in variants if each.error):
        message = f"the variant `{each.variant.name}` is left out, since {each.error}"
        checked.file.findings.warn(each.variant.at, message)
    return (
        replace(ready, plan=joined(ready.plan, variants), variants=variants) if variants else ready
    )

"""Runs a study: the steps, then the database, then the report."""

import json
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from studyc.api.planning import PathName, Prepared, StudySource, prepare
from studyc.api.reading import report
from studyc.engine.running import Progress, Runner, Tally
from studyc.errors import UserError
from studyc.results.database import Rows, record_run
from studyc.spec.diagnostics import Diagnostic
from studyc.steps.base import Row, describe
from studyc.steps.selection import Keep

_LIBRARIES = ("studyc", "torch", "transformers", "numpy", "scipy", "scikit-learn", "duckdb")


@dataclass(frozen=True)
class Run:
    folder: Path
    report: Path
    steps_computed: int
    steps_cached: int
    models_loaded: int


def run(
    study: StudySource,
    *,
    out: PathName | None = None,
    device: str | None = None,
    templates: PathName | None = None,
    progress: Progress | None = None,
    warn: Callable[[Diagnostic], None] = lambda _: None,
) -> Run:
    """Computes what is not cached, and writes `results.duckdb` and the report into `out`."""
    started = _now()
    ready = prepare(study, out, device, must_reach=True)
    for diagnostic in ready.checked.file.findings.diagnostics:
        warn(diagnostic)
    runner = Runner(ready.ledger, ready.device, progress)

    with _alone_in(ready.ledger.cache.folder):
        try:
            runner.run(ready.plan)
            _check_something_is_kept(ready)
            _export_weights(ready)
        except BaseException as error:
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            row = _run_row(ready, runner.tally, started) | {"status": status, "error": str(error)}
            with suppress(UserError):  # the first error is the one to tell
                record_run(ready.folder, row)
            raise
        row = _run_row(ready, runner.tally, started) | {"status": "completed"}
        record_run(ready.folder, row, _tables(ready, runner.tally))
        page = report(ready.folder, templates=templates)
    tally = runner.tally
    return Run(ready.folder, page, tally.computed, tally.cached, tally.models_loaded)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        hint = "wait for it, or choose another `--out`"
        raise UserError(f"another run is using {folder.parent}", hint) from None
    except OSError as error:
        hint = "choose another `--out`"
        raise UserError(f"cannot write to {folder.parent}: {error.strerror}", hint) from None
    with lock:
        yield


def _check_something_is_kept(ready: Prepared) -> None:
    """One model that answers nothing only declines its cells. If all do, there is no result."""
    keeps = [step for step in ready.plan.steps if isinstance(step, Keep)]
    if keeps and not ready.checked.games and all(ready.ledger.read(step).reason for step in keeps):
        problem = ready.ledger.read(keeps[0]).row("warnings")
        raise UserError(f"{describe(keeps[0].about)}: {problem['message']}", problem["hint"])


def _export_weights(ready: Prepared) -> None:
    ledger = ready.ledger
    for export in ready.plan.exports:
        if ledger.read(export.steps[0]).reason is None:
            path = ready.folder / export.file(ledger.digests.__getitem__)
            axes = {name: json.dumps(labels) for name, labels in export.axes.items()}
            ledger.cache.export([ledger.keys[step] for step in export.steps], path, axes)


def _tables(ready: Prepared, tally: Tally) -> Iterator[Rows]:
    for table, rows in {**ready.plan.tables, "timings": tally.timings}.items():
        yield table, {}, rows
    for labels, step in ready.plan.outputs:
        for table, rows in ready.ledger.read(step).tables.items():
            if not table.startswith("_"):
                yield table, labels, rows


def _run_row(ready: Prepared, tally: Tally, started: datetime) -> Row:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    dtypes = sorted({row["dtype"] for row in ready.plan.tables["models"] if "dtype" in row})
    return {
        "name": ready.checked.study.name,
        "started_at": started,
        "finished_at": _now(),
        "study_text": ready.checked.file.text,
        "study": json.dumps(ready.checked.study.model_dump(mode="json", warnings=False)),
        "versions": json.dumps(versions),
        "device": ready.device,
        "dtype": ", ".join(dtypes) or None,
        "steps_computed": tally.computed,
        "steps_cached": tally.cached,
        "models_loaded": tally.models_loaded,
    }


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)

"""Runs a study: the steps, then the database, then the report."""

import json
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from studyc.api.pools import open_pool
from studyc.api.preparing import PathName, Prepared, StudySource, prepare, read
from studyc.api.reading import report
from studyc.engine.interrupts import interruptible
from studyc.engine.progress import Progress
from studyc.engine.running import Runner, Tally
from studyc.engine.versions import versions
from studyc.errors import UserError, in_bytes
from studyc.models.devices import DeviceMap
from studyc.results.database import Rows, check_writable, record_run
from studyc.spec.diagnostics import Diagnostic
from studyc.steps.base import Row, describe
from studyc.steps.selection import Keep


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
    device_map: DeviceMap = None,
    trust_remote_code: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = 30,
    templates: PathName | None = None,
    progress: Progress | None = None,
    warn: Callable[[Diagnostic], None] = lambda _: None,
) -> Run:
    """Computes what is not cached, and writes `results.duckdb` and the report into `out`."""
    started, progress = _now(), progress or Progress()
    with interruptible(), ExitStack() as lock:
        checked = read(study)
        with open_pool(workers, scheduler, wait, device, device_map, progress) as pool:
            for_models = any(model.source for model in checked.study.models.values())
            hardware = pool.hardware(for_models=for_models)
            ready = prepare(checked, out, hardware, trusted=trust_remote_code)
            for diagnostic in checked.file.findings.diagnostics:
                warn(diagnostic)
            lock.enter_context(ready.alone())
            check_writable(ready.folder)
            _check_room(ready, progress)
            runner = Runner(ready.plan, ready.ledger, pool, progress)
            with _recording_failure(ready, runner.tally, started):
                runner.run()
                _check_something_is_kept(ready)
                _export_weights(ready)
        tally = runner.tally
        row = _run_row(ready, tally, started) | {"status": "completed"}
        record_run(ready.folder, row, _tables(ready, tally))
        page = report(ready.folder, templates=templates)
    return Run(ready.folder, page, tally.computed, tally.cached, tally.models_loaded)


def _check_room(ready: Prepared, progress: Progress) -> None:
    cache, need = ready.ledger.cache, ready.footprint()
    free = shutil.disk_usage(cache.folder).free
    free += sum(path.stat().st_size for path, _, is_page in cache.files() if is_page)  # work done
    room = f"{ready.folder} has room for {in_bytes(free)}"
    if need.disk_least > free:
        hint = "free some space, try `studyc clean`, or choose another `--out`"
        raise UserError(f"{room}, and this run needs at least {in_bytes(need.disk_least)}", hint)
    if need.disk_most > free:
        progress.note(f"warning: {room}, and this run may need {in_bytes(need.disk_most)}")


@contextmanager
def _recording_failure(ready: Prepared, tally: Tally, started: datetime) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        row = _run_row(ready, tally, started) | {"status": status, "error": str(error)}
        with suppress(UserError):  # the first error is the one to tell
            record_run(ready.folder, row)
        raise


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
    dtypes = sorted({row["dtype"] for row in ready.plan.tables["models"] if "dtype" in row})
    return {
        "name": ready.checked.study.name,
        "started_at": started,
        "finished_at": _now(),
        "study_text": ready.checked.file.text,
        "study": json.dumps(ready.checked.study.model_dump(mode="json", warnings=False)),
        "versions": json.dumps({"python": platform.python_version()} | versions()),
        "device": ready.device,
        "dtype": ", ".join(dtypes) or None,
        "steps_computed": tally.computed,
        "steps_cached": tally.cached,
        "models_loaded": tally.models_loaded,
    }


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)

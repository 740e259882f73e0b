"""Runs a study: the steps, then the database, then the report."""

import json
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from studyc.api import reading
from studyc.api.pools import open_pool
from studyc.api.preparing import Prepared, StudySource, prepare, read, with_variants
from studyc.api.reports import report_of
from studyc.api.sharing import record_study, warn_of_sharing
from studyc.core.files import PathName
from studyc.core.registry import plugins
from studyc.core.steps import Row, describe
from studyc.engine.interrupts import interruptible
from studyc.engine.progress import Progress
from studyc.engine.running import Failure, Runner, Tally
from studyc.engine.salvage import salvage
from studyc.engine.versions import versions
from studyc.errors import StepFailure, UserError, in_bytes
from studyc.models.devices import DeviceMap
from studyc.planning.variants import cause_of
from studyc.results.database import (
    FILE_NAME,
    Rows,
    add_to_run,
    check_writable,
    open_results,
    record_run,
)
from studyc.results.expectations import known_in_advance, outcome_of
from studyc.spec.diagnostics import Diagnostic
from studyc.steps.selection import Keep


@dataclass(frozen=True)
class Run:
    folder: Path
    report: Path | None
    steps_computed: int
    steps_cached: int
    models_loaded: int
    failed_expectations: tuple[str, ...] = ()
    """The names of those of `expect` that do not hold."""

    def _repr_html_(self) -> str:
        """What a notebook shows: the findings, each with its picture."""
        from studyc.reporting.writing import notebook_view  # which imports Altair

        return notebook_view(self.folder)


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
    report: bool = True,
    robust: bool = False,
    progress: Progress | None = None,
    warn: Callable[[Diagnostic], None] = lambda _: None,
) -> Run:
    """Computes what is not cached, and writes `results.duckdb` and the report into `out`.

    If a step fails, the rest is recorded as a partial run before the error is raised.

    `study`: A study file, or a mapping of what one would hold.
    `out`: The run's folder; by default `runs/NAME`.
    `device`: `cpu`, `cuda`, `cuda:N` or `mps`; by default the fastest.
    `device_map`: Spreads each model over devices: `auto`, or a device for each module.
    `trust_remote_code`: Lets the study's models run code that they bring.
    `workers`: Starts this many Dask workers here.
    `scheduler`: The address of a Dask cluster to join, whose workers share `out`.
    `wait`: Seconds to wait for a suitable worker.
    `templates`: A folder of Jinja templates that override or add to studyc's.
    `report`: Whether to write the report, which `report` can do later.
    `robust`: Also runs the usual variants, and says whether each finding survives them.
    `progress`: A `studyc.engine.progress.Progress`, which is told how the run goes.
    `warn`: Is called with each of the study's warnings, before any step runs.
    """
    started = _now()
    progress = progress or Progress()
    with interruptible(), ExitStack() as lock:
        checked = read(study)
        with open_pool(workers, scheduler, wait, device, device_map, progress) as pool:
            for_models = any(model.source for model in checked.study.models.values())
            hardware = pool.hardware(for_models=for_models)
            ready = prepare(checked, out, hardware, trusted=trust_remote_code)
            ready = with_variants(ready, robust=robust, trusted=trust_remote_code)
            warn_of_sharing(ready)
            for diagnostic in checked.file.findings.diagnostics:
                warn(diagnostic)
            lock.enter_context(ready.locked())
            check_writable(ready.folder)
            _check_room(ready, progress)
            record_study(ready)
            runner = Runner(ready.plan, ready.index, pool, progress)
            with _recording_failure(ready, runner.tally, started):
                failure = runner.run()
                if failure and ready.variants:
                    ready, failure = _without_failed_variants(ready, runner, failure)
                if failure:
                    ready = _finished_part(ready, failure)
                else:
                    _check_something_is_kept(ready)
                _export_weights(ready)
        tally = runner.tally
        outcome = (
            {"status": "partial", "error": str(failure)} if failure else {"status": "completed"}
        )
        row = _run_row(ready, tally, started) | outcome
        expect = {} if failure else checked.study.expect
        in_advance = known_in_advance(ready.folder, expect)
        row["run_id"] = record_run(ready.folder, row, _tables(ready, tally))
        unmet = _check_expectations(ready.folder, row, expect, in_advance) if expect else ()
        page = report_of(ready, row, templates) if report else None
    if failure:
        raise _with_whereabouts(failure, ready.folder, page)
    return Run(ready.folder, page, tally.computed, tally.cached, tally.models_loaded, unmet)


def _without_failed_variants(
    ready: Prepared, runner: Runner, failure: Failure
) -> tuple[Prepared, Failure | None]:
    """If only variants have failed, the run is complete."""
    errors = {step.study_variant: cause_of(error) for step, error in runner.failed.items()}
    rows = [
        row | {"error": row["error"] or errors.get(row["name"])}
        for row in ready.plan.tables["variants"]
    ]
    plan = replace(ready.plan, tables={**ready.plan.tables, "variants": rows})
    if "" in errors:
        return replace(ready, plan=plan), failure
    return replace(ready, plan=salvage(plan, ready.index)), None


def _check_expectations(
    folder: Path, run: Row, expect: Mapping[str, str], in_advance: Mapping[str, bool | None]
) -> tuple[str, ...]:
    """Gives the names of those that fail. A run that computed nothing had its results before."""
    with open_results(folder) as results:
        rows = [
            {"name": name, "query": query, **outcome_of(results, query)}
            for name, query in expect.items()
        ]
    for row in rows:
        known = in_advance[row["name"]]
        row["in_advance"] = run["steps_computed"] > 0 if known is None else known
    add_to_run(folder, run["run_id"], "expectations", rows)
    return tuple(row["name"] for row in rows if not row["holds"])


def _finished_part(ready: Prepared, failure: Failure) -> Prepared:
    """Raises the failure if it has left no result of any analysis, or no grade if there is none."""
    plan = salvage(ready.plan, ready.index)
    with suppress(UserError):  # the cache may be what failed
        filled = {name for step in plan.steps for name in ready.index.read(step).tables}
        results = {p.main_table for p in plugins() if p.probes or p.interventions}
        if filled & (results if ready.checked.study.analyses else {"examples"}):
            return replace(ready, plan=plan)
    raise failure


def _with_whereabouts(failure: Failure, folder: Path, page: Path | None) -> Failure:
    [(number, status)] = reading.sql(folder, "SELECT run_id, status FROM shown_run").rows
    said = "The run is partial. What it finished is in the database"
    said += f", and in the report {page}" if page else ""
    if status == "completed":
        said = (
            "The run is partial. What it finished is in the schema `history`; "
            f"the views and the report still show run {number}, which completed"
        )
    if isinstance(failure, StepFailure):
        return StepFailure(f"{failure}\n{said}")
    return UserError(failure.message, f"{failure.hint}\n{said}")


def _check_room(ready: Prepared, progress: Progress) -> None:
    cache = ready.index.cache
    need = ready.footprint()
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
    keeps = [step for step in ready.plan.steps if isinstance(step, Keep) and not step.study_variant]
    if keeps and not ready.checked.streams and all(ready.index.read(step).reason for step in keeps):
        problem = ready.index.read(keeps[0]).row("warnings")
        raise UserError(f"{describe(keeps[0].about)}: {problem['message']}", problem["hint"])


def _export_weights(ready: Prepared) -> None:
    index = ready.index
    for export in ready.plan.exports:
        if index.read(export.steps[0]).reason is None:
            path = ready.folder / export.file(index.digests.__getitem__)
            axes = {name: json.dumps(labels) for name, labels in export.axes.items()}
            index.cache.export(
                [index.keys[step] for step in export.steps], path, axes | dict(export.notes)
            )


def _tables(ready: Prepared, tally: Tally) -> Iterator[Rows]:
    for table, rows in {**ready.plan.tables, "timings": tally.timings}.items():
        yield table, {}, rows
    for labels, step in ready.plan.outputs:
        for table, rows in ready.index.read(step).tables.items():
            if not table.startswith("_"):
                yield table, labels, rows


def _run_row(ready: Prepared, tally: Tally, started: datetime) -> Row:
    dtypes = sorted({row["dtype"] for row in ready.plan.tables["models"] if "dtype" in row})
    # A run that computes nothing need not look for the device, which would import torch.
    is_idle = not tally.computed and (ready.folder / FILE_NAME).exists()
    return ({} if is_idle else {"device": ready.device}) | {
        "name": ready.checked.study.name,
        "started_at": started,
        "finished_at": _now(),
        "study_text": ready.checked.file.text,
        "study": json.dumps(ready.checked.study.model_dump(mode="json", warnings=False)),
        "versions": json.dumps({"python": platform.python_version()} | versions()),
        "dtype": ", ".join(dtypes) or None,
        "steps_computed": tally.computed,
        "steps_cached": tally.cached,
        "models_loaded": tally.models_loaded,
    }


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)

"""Runs the steps that are not cached. A failure stops only what depends on it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from studyc.core.files import CannotWrite
from studyc.core.plan import Plan
from studyc.core.steps import Row, Step
from studyc.engine.executor import Outcome
from studyc.engine.index import CacheIndex
from studyc.engine.pools import Pool
from studyc.engine.progress import Progress
from studyc.engine.schedule import Job, Schedule, Worker
from studyc.errors import StepFailure, UserError

Failure = UserError | StepFailure

_MOST_WORKERS_LOST = 3
_MOST_FAILURES_TOLD = 5


@dataclass
class Tally:
    computed: int = 0
    finished: int = 0
    models_loaded: int = 0
    timings: list[Row] = field(default_factory=list)

    @property
    def cached(self) -> int:
        return max(0, self.finished - self.computed)


class Runner:
    def __init__(self, plan: Plan, index: CacheIndex, pool: Pool, progress: Progress) -> None:
        self.tally = Tally()
        self._plan, self._index, self._pool, self._progress = plan, index, pool, progress
        self._schedule = Schedule(plan)
        self._running: dict[Job, set[str]] = {}
        self._deferred: list[Job] = []
        self._failures: list[tuple[Job, Failure]] = []

    def run(self) -> Failure | None:
        """Gives what went wrong in any steps. Raises only what stops the whole run."""
        self._progress.begin(len(self._plan.steps))
        self._pool.begin(self._plan, self._index)
        try:
            self._dispatch()
            while self._running or self._schedule.waiting:
                for worker, outcome in self._pool.wait():
                    self._end(worker, outcome)
                self._dispatch()
        finally:
            with suppress(CannotWrite):
                self._index.save_recipes()
        return _joined(self._failures) if self._failures else None

    @property
    def failed(self) -> dict[Step, Failure]:
        """The steps that failed themselves, and not for lack of an input."""
        return {step: error for job, error in self._failures for step in job.missing}

    def _dispatch(self) -> None:
        while True:
            while ready := self._schedule.newly_ready():
                self._admit(ready)
            if (taken := self._schedule.take(self._pool.workers)) is None:
                return
            self._start(*taken)

    def _admit(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if all(map(self._index.is_cached, job.steps)):
                self._finish(job)
            else:
                self._schedule.enqueue(job)

    def _start(self, worker: Worker, job: Job) -> None:
        # Two concepts with the same values have the same key, and are computed once.
        missing: dict[str, Step] = {
            self._index.keys[step]: step for step in job.steps if not self._index.is_cached(step)
        }
        if not missing:
            self._finish(job)
        elif any(not keys.isdisjoint(missing) for keys in self._running.values()):
            self._deferred.append(job)
        else:
            job.missing, self._running[job] = list(missing.values()), set(missing)
            worker.job = job
            worker.model = job.need.model or worker.model
            self._progress.start(job.title, len(missing))
            self._pool.start(worker)

    def _end(self, worker: Worker, outcome: Outcome | str) -> None:
        job = worker.job
        worker.job = None
        assert job is not None
        del self._running[job]
        self.tally.computed += sum(bool(self._index.is_cached(step)) for step in job.missing)
        if isinstance(outcome, str):
            self._retry(job, outcome)
        else:
            worker.model = outcome.model
            self._record(job, outcome)
        deferred = self._deferred
        self._deferred = []
        self._admit(deferred)

    def _record(self, job: Job, outcome: Outcome) -> None:
        self.tally.models_loaded += outcome.models_loaded
        if isinstance(outcome.error, CannotWrite):
            raise outcome.error
        if outcome.error is not None:
            self._fail(job, outcome.error)
        elif not all(map(self._index.is_cached, job.steps)):
            hint = "run the study again; on a cluster, see that the folder shows new files at once"
            self._fail(job, UserError(f"the results of `{job.kind}` are not in the cache", hint))
        else:
            timing = {"step": job.kind, "subject": job.subject, "n_steps": len(job.missing)}
            self.tally.timings.append(timing | {"seconds": outcome.seconds})
            self._finish(job)

    def _retry(self, job: Job, cause: str) -> None:
        job.workers_lost += 1
        if job.workers_lost < _MOST_WORKERS_LOST:
            self._progress.finish(job.title, 0)
            self._progress.note(f"{job.title}: {cause}, so it runs again")
            self._admit([job])
        else:
            message = f"`{job.kind}` was lost {job.workers_lost} times; the last time, {cause}"
            hint = "a worker that runs out of memory or time is killed: see its log"
            self._fail(job, UserError(message, hint))

    def _finish(self, job: Job) -> None:
        self._schedule.finish(job)
        self.tally.finished += len(job.steps)
        self._progress.finish(job.title, len(job.steps))

    def _fail(self, job: Job, error: Failure) -> None:
        self._failures.append((job, error))
        self._progress.finish(job.title, 0)
        self._progress.note(f"{job.title}: failed; the steps that do not need it go on")


def _joined(failures: list[tuple[Job, Failure]]) -> Failure:
    kept = "every finished step stays cached"
    for job, error in failures:
        if isinstance(error, StepFailure):
            return StepFailure(f"{error}\n`{job.title}` met a fault in studyc; {kept}")
    causes: dict[str, UserError] = {}
    for job, error in failures:
        assert isinstance(error, UserError)
        causes.setdefault(error.message, UserError(f"{job.subject}: {error.message}", error.hint))
    *others, last = list(causes.values())[:_MOST_FAILURES_TOLD]
    message = "\nerror: ".join([*map(str, others), last.message])
    return UserError(message, "; ".join(filter(None, (last.hint, kept))))

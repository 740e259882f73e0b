"""Which batch of steps runs next, and on which worker. Computes nothing."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import NamedTuple

from studyc.core.plan import Plan
from studyc.core.steps import Batch, Step, describe
from studyc.models.checkpoints import Weights


class Need(NamedTuple):
    accelerator: bool
    model: Weights | None


@dataclass(order=True, unsafe_hash=True)
class Job:
    """A batch, on its way through a run."""

    place: int
    steps: list[Step] = field(compare=False)
    missing: list[Step] = field(compare=False, default_factory=list)
    workers_lost: int = field(compare=False, default=0)

    @property
    def kind(self) -> str:
        return self.steps[0].batch.kind

    @property
    def subject(self) -> str:
        return describe(dict(self.steps[0].batch.about), self.steps[0].study_variant)

    @property
    def title(self) -> str:
        return f"{self.kind} {self.subject}"

    @property
    def need(self) -> Need:
        return Need(self.steps[0].device == "accelerator", self.steps[0].model)


@dataclass(eq=False)
class Worker:
    address: str
    accelerator: bool
    model: Weights | None = None
    job: Job | None = None


class Schedule:
    def __init__(self, plan: Plan) -> None:
        jobs: dict[tuple[str, Batch], Job] = {}
        job_of: dict[Step, Job] = {}
        for step in plan.steps:
            job_of[step] = jobs.setdefault((step.study_variant, step.batch), Job(len(jobs), []))
            job_of[step].steps.append(step)
        self._sorter = TopologicalSorter(
            {job: {job_of[i] for step in job.steps for i in step.inputs} for job in jobs.values()}
        )
        self._sorter.prepare()
        self._unfinished = Counter(job.need.model for job in jobs.values())
        self._queues: dict[Need, list[Job]] = defaultdict(list)

    @property
    def waiting(self) -> bool:
        return any(self._queues.values())

    def newly_ready(self) -> tuple[Job, ...]:
        """Each job once, when its inputs are finished. One whose input failed never comes."""
        return self._sorter.get_ready()

    def enqueue(self, job: Job) -> None:
        heapq.heappush(self._queues[job.need], job)

    def finish(self, job: Job) -> None:
        self._sorter.done(job)
        self._unfinished[job.need.model] -= 1

    def take(self, workers: Collection[Worker]) -> tuple[Worker, Job] | None:
        """The best pair of an idle worker and a waiting job."""
        loaded = {worker.model for worker in workers}
        pairs = [
            ((self._cost(worker, need, loaded), queue[0], worker.accelerator), worker, queue)
            for need, queue in self._queues.items()
            for worker in workers
            if queue and worker.job is None and (worker.accelerator or not need.accelerator)
        ]
        if not pairs:
            return None
        _, worker, queue = min(pairs, key=lambda pair: pair[0])
        return worker, heapq.heappop(queue)

    def _cost(self, worker: Worker, need: Need, loaded: set[Weights | None]) -> int:
        """An accelerator is kept busy, but not by loading what would have to be loaded again."""
        if not need.accelerator:
            return 2
        if need.model in (None, worker.model):
            return 0
        is_free = worker.model is None or not self._unfinished[worker.model]
        if need.model in loaded:
            return 4 if is_free else 5
        return 1 if is_free else 3

"""Runs the steps that are not cached, in one process."""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from studyc.engine.ledger import Ledger
from studyc.errors import UserError
from studyc.models.checkpoints import Weights
from studyc.planning.plan import Plan
from studyc.steps.base import Artifact, Batch, Row, Step, describe

if TYPE_CHECKING:
    from studyc.models.language_model import LanguageModel

T = TypeVar("T")


class Progress(Protocol):
    def begin(self, total: int) -> None:
        """The number of steps in the plan."""

    def start(self, title: str, steps: int) -> None:
        """A batch begins, with this many steps to compute."""

    def advance(self, done: float) -> None:
        """How many of the batch's steps are done."""

    def finish(self, steps: int) -> None:
        """A batch ends, and with it this many steps of the plan, cached ones included."""


@dataclass
class Tally:
    computed: int = 0
    cached: int = 0
    models_loaded: int = 0
    timings: list[Row] = field(default_factory=list)


class Runner:
    """The `Context` of every step. It holds one model and one prepared layer at a time."""

    def __init__(self, ledger: Ledger, device: str, progress: Progress | None = None) -> None:
        self.device = device
        self.scratch = ledger.cache.folder
        self.tally = Tally()
        self._ledger = ledger
        self._progress = progress
        self._models: dict[Weights, LanguageModel] = {}
        self._held: dict[Hashable, Any] = {}
        self._reported = 0.0

    def run(self, plan: Plan) -> None:
        if self._progress:
            self._progress.begin(len(plan.steps))
        try:
            for batch in self._in_order(plan):
                self._run_batch(batch)
        finally:
            self._models.clear()
            self._held.clear()
        self._ledger.cache.write_recipes(self._ledger.recipes)

    def read(self, step: Step) -> Artifact:
        return self._ledger.read(step)

    def digest(self, step: Step) -> str:
        return self._ledger.digests[step]

    def model(self, weights: Weights) -> "LanguageModel":
        from studyc.models.language_model import LanguageModel

        if weights not in self._models:
            self._models.clear()
            gc.collect()  # a model's modules refer to each other
            self._models[weights] = LanguageModel.load(weights, self.device)
            self.tally.models_loaded += 1
        return self._models[weights]

    def hold(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._held:
            self._held.clear()
            self._held[key] = make()
        held: T = self._held[key]
        return held

    def advance(self, steps: float) -> None:
        self._reported += steps
        if self._progress:
            self._progress.advance(self._reported)

    def _in_order(self, plan: Plan) -> Iterator[list[Step]]:
        """Batches in the plan's order, except that loading a model is put off while it can be."""
        batches: dict[Batch, list[Step]] = defaultdict(list)
        batch_of = {step: step.batch for step in plan.steps}
        for step, batch in batch_of.items():
            batches[batch].append(step)
        place = {batch: index for index, batch in enumerate(batches)}
        sorter = TopologicalSorter(
            {
                b: {batch_of[i] for step in steps for i in step.inputs}
                for b, steps in batches.items()
            }
        )

        def priority(batch: Batch) -> tuple[bool, int]:
            return batches[batch][0].model not in (None, *self._models), place[batch]

        sorter.prepare()
        ready: list[Batch] = []
        while sorter.is_active():
            ready += sorter.get_ready()
            ready.remove(chosen := min(ready, key=priority))
            yield batches[chosen]
            sorter.done(chosen)

    def _run_batch(self, steps: list[Step]) -> None:
        ledger, (kind, about) = self._ledger, steps[0].batch
        subject = describe(dict(about))
        # Two concepts with the same values have the same key, and are computed once.
        missing = list({ledger.keys[s]: s for s in steps if not ledger.is_cached(s)}.values())
        if missing:
            if self._progress:
                self._progress.start(f"{kind} {subject}", len(missing))
            self._reported, started = 0.0, perf_counter()
            with _naming(subject):
                for done, (step, artifact) in enumerate(steps[0].run(missing, self), start=1):
                    ledger.write(step, artifact)
                    del artifact  # or it would live on while the next is made
                    self.advance(max(0, done - self._reported))
            seconds = perf_counter() - started
            timing = {"step": kind, "subject": subject, "n_steps": len(missing), "seconds": seconds}
            self.tally.timings.append(timing)
        for step in steps:
            ledger.is_cached(step)  # the twins of those computed
        self.tally.computed += len(missing)
        self.tally.cached += len(steps) - len(missing)
        if self._progress:
            self._progress.finish(len(steps))


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error.message}", error.hint) from None

"""Progress on standard error: bars on a terminal, and plain lines in a log."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from studyc.cli.output import tell_warnings
from studyc.engine.progress import Progress
from studyc.spec.diagnostics import Diagnostic

_WORTH_A_LINE = 2  # seconds
_BETWEEN_LINES = 30


@dataclass
class _Batch:
    bar: progress.TaskID
    steps: int
    started: float = field(default_factory=monotonic)
    last_line: float = field(default_factory=monotonic)


class ProgressBars(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=Column(ratio=2)),
            progress.BarColumn(bar_width=None, table_column=Column(ratio=1)),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            expand=True,
            disable=not self._console.is_terminal,
        )
        self._study = self._bars.add_task("planning", total=None)
        self._batches: dict[str, _Batch] = {}
        self._warnings: list[Diagnostic] = []

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()
        tell_warnings(self._warnings)

    def warn(self, warning: Diagnostic) -> None:
        """They are told together, once all are known."""
        self._warnings.append(warning)

    def begin(self, total: int) -> None:
        tell_warnings(self._warnings)
        self._warnings.clear()
        self._bars.update(self._study, description=f"{total:,} steps", total=total)

    def start(self, title: str, steps: int) -> None:
        self._batches[title] = _Batch(self._bars.add_task(title, total=steps), steps)

    def advance(self, title: str, done: float) -> None:
        if batch := self._batches.get(title):  # a worker's word may come after its end
            self._bars.update(batch.bar, completed=done)
            if not self._console.is_terminal and monotonic() - batch.last_line > _BETWEEN_LINES:
                batch.last_line = monotonic()
                self.note(f"{title}: {done / batch.steps:.0%}")

    def finish(self, title: str, steps: int) -> None:
        if batch := self._batches.pop(title, None):
            self._bars.remove_task(batch.bar)
            if steps and (seconds := monotonic() - batch.started) > _WORTH_A_LINE:
                self.note(f"{title}: done in {seconds:.0f} s")
        self._bars.advance(self._study, steps)

    def note(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

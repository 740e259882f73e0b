"""Progress on standard error: bars on a terminal, and plain lines in a log."""

from time import monotonic
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

_WORTH_A_LINE = 2  # seconds
_BETWEEN_LINES = 30


class ProgressBars:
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
        self._batch = self._bars.add_task("", visible=False)
        self._title, self._steps = "", 0
        self._started = self._last_line = monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def begin(self, total: int) -> None:
        self._bars.update(self._study, description=f"{total:,} steps", total=total)

    def start(self, title: str, steps: int) -> None:
        self._title, self._steps = title, steps
        self._started = self._last_line = monotonic()
        self._bars.reset(self._batch, description=title, total=steps, visible=True)

    def advance(self, done: float) -> None:
        self._bars.update(self._batch, completed=done)
        if not self._console.is_terminal and monotonic() - self._last_line > _BETWEEN_LINES:
            self._line(f"{done / self._steps:.0%}")

    def finish(self, steps: int) -> None:
        if self._steps and (seconds := monotonic() - self._started) > _WORTH_A_LINE:
            self._line(f"done in {seconds:.0f} s")
        self._steps = 0
        self._bars.update(self._batch, visible=False)
        self._bars.advance(self._study, steps)

    def _line(self, state: str) -> None:
        self._last_line = monotonic()
        self._console.print(f"{self._title}: {state}", soft_wrap=True)

"""Lets a long step go on after a kill, by saving the parts that it has computed."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from numpy.typing import NDArray

from studyc.core.steps import Artifact, Context, Step


class Journal:
    def __init__(self, step: Step, context: Context) -> None:
        self._step, self._context = step, context
        self._saved = {name: page for page in context.saved(step) for name in page.arrays}
        self._unsaved: dict[str, NDArray[Any]] = {}

    def recall(self, name: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """`name` must say all that the part depends on, beside the step's own fields."""
        key = blake2b(name.encode(), digest_size=16).hexdigest()
        if key in self._saved:
            return self._saved[key].arrays[key]
        self._unsaved[key] = part = compute()
        if self._context.should_save():
            self._context.save(key, [(self._step, Artifact(self._unsaved))])
            self._unsaved = {}
        return part

    def under(self, prefix: str) -> Callable[[str, Callable[[], NDArray[Any]]], NDArray[Any]]:
        return lambda name, compute: self.recall(f"{prefix} {name}", compute)

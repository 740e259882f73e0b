"""The arrays that a run leaves beside its database, for users to load."""

import json
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import takewhile

from studyc.steps.base import Step


@dataclass(frozen=True)
class Export:
    """The arrays of some steps as one file. There is none if the first step declines."""

    steps: tuple[Step, ...]
    axes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names along the arrays' axes."""

    def without(self, missing: Set[Step]) -> "Export | None":
        steps = tuple(takewhile(lambda step: step not in missing, self.steps))
        return replace(self, steps=steps) if steps else None

    def file(self, digest_of: Callable[[Step], str]) -> str:
        """Named by content, so that the file which an earlier run names stays what it was."""
        content = json.dumps([*map(digest_of, self.steps), self.axes])
        return f"weights/{blake2b(content.encode(), digest_size=20).hexdigest()}.safetensors"

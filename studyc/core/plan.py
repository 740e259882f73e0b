"""The plan: plain data that says what to compute and how to label the results."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import takewhile
from typing import Any, TypeVar, cast

from studyc.core.steps import Row, Step

S = TypeVar("S", bound=Step)
Labels = Mapping[str, Any]


@dataclass(frozen=True)
class Export:
    """The arrays of some steps as one file. There is none if the first step declines."""

    steps: tuple[Step, ...]
    axes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names along the arrays' axes."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What else a reader of the file must know to use it."""

    def without(self, missing: Set[Step]) -> "Export | None":
        steps = tuple(takewhile(lambda step: step not in missing, self.steps))
        return replace(self, steps=steps) if steps else None

    def file(self, digest_of: Callable[[Step], str]) -> str:
        """Named by content, so that the file which an earlier run names stays what it was."""
        content = json.dumps([*map(digest_of, self.steps), self.axes])
        return f"weights/{blake2b(content.encode(), digest_size=20).hexdigest()}.safetensors"


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    """Each after its inputs."""
    outputs: tuple[tuple[Labels, Step], ...]
    """The steps whose rows go to the database, and the columns to add to those rows."""
    tables: Mapping[str, list[Row]]
    """Rows that need no step: the models, concepts, thresholds and cells."""
    exports: tuple[Export, ...]


@dataclass
class Draft:
    """A plan under construction. Asking twice for one step gives the same object."""

    variant: str = ""
    steps: dict[Hashable, Step] = field(default_factory=dict)
    outputs: list[tuple[Labels, Step]] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    exports: list[Export] = field(default_factory=list)

    def add(self, kind: type[S], about: Labels, /, **fields: Any) -> S:
        """A step whose rows reach the database only through `publish`.

        It is known by `kind` and `about` alone, so each point of a sweep needs a label of its own.
        """
        if (identity := (kind, *about.items())) not in self.steps:
            self.steps[identity] = kind(about=about, study_variant=self.variant, **fields)
        return cast(S, self.steps[identity])

    def share(self, kind: type[S], about: Labels, fields: Callable[[], dict[str, Any]]) -> S:
        """A step that many cells read. It is made, and published under `about`, only once."""
        if (kind, *about.items()) not in self.steps:
            self.publish(self.add(kind, about, **fields()), {**about, "step": kind.kind})
        return cast(S, self.steps[kind, *about.items()])

    def publish(self, step: Step, labels: Labels) -> None:
        """Sends its rows to the database, each with those `labels` that its table has."""
        self.outputs.append((labels, step))

    def number(self, table: str, column: str, row: Labels) -> int:
        """Adds a row that other tables refer to, and gives its number."""
        self.tables[table].append({column: len(self.tables[table]) + 1, **row})
        return len(self.tables[table])

    def freeze(self) -> Plan:
        return Plan(
            tuple(self.steps.values()), tuple(self.outputs), self.tables, tuple(self.exports)
        )

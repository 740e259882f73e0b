"""The plan: plain data that says what to compute and how to label the results."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from studyc.steps.base import Row, Step
from studyc.steps.exports import Export

S = TypeVar("S", bound=Step)
Labels = Mapping[str, Any]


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

    steps: dict[Hashable, Step] = field(default_factory=dict)
    outputs: list[tuple[Labels, Step]] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    exports: list[Export] = field(default_factory=list)

    def add(
        self,
        kind: type[S],
        about: Labels,
        options: Callable[[], dict[str, Any]],
        labels: Labels | None = None,
    ) -> S:
        """A step that belongs to no one cell publishes its rows under `labels`, or else `about`."""
        identity = (kind, *about.items())
        if identity not in self.steps:
            step = self.steps[identity] = kind(about=about, **options())
            if "setting" not in about:
                self.publish(step, {**(labels or about), "step": step.kind})
        found = self.steps[identity]
        assert isinstance(found, kind)
        return found

    def publish(self, step: Step, labels: Labels) -> None:
        self.outputs.append((labels, step))

    def number(self, table: str, column: str, row: Labels) -> int:
        """Adds a row that other tables refer to, and gives its number."""
        self.tables[table].append({column: len(self.tables[table]) + 1, **row})
        return len(self.tables[table])

    def freeze(self) -> Plan:
        return Plan(
            tuple(self.steps.values()), tuple(self.outputs), self.tables, tuple(self.exports)
        )

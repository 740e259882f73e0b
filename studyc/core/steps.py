"""What every step is, gives and may ask of the engine."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    TypeVar,
    dataclass_transform,
)

from numpy.typing import NDArray

from studyc.core.work import DataSizes, Work
from studyc.errors import UserError

if TYPE_CHECKING:
    from studyc.models.checkpoints import Weights
    from studyc.models.language_model import LanguageModel

T = TypeVar("T")
Row = dict[str, Any]
USUAL_LABELS = {"prompt": ("default",), "read_at": ("last", "all", "stored"), "setting": ("raw",)}
"""The values that go without saying in a finding's name."""


@dataclass(frozen=True, eq=False)
class Artifact:
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    tables: Mapping[str, list[Row]] = field(default_factory=dict)
    """Rows for the database, which the plan labels. A table named `_x` is only for later steps."""
    reason: str | None = None
    """Why the step declined, or why what follows it cannot go on."""

    def row(self, table: str) -> Row:
        """The one row of a table; empty if the step declined before it."""
        return next(iter(self.tables.get(table, ())), {})


class Batch(NamedTuple):
    """Names steps that are run together. They never read each other."""

    kind: str
    about: tuple[tuple[str, str | int], ...]


class Reader(Protocol):
    def read(self, step: "Step") -> Artifact: ...


class Context(Reader, Protocol):
    device: str

    def digest(self, step: "Step") -> str: ...

    def model(self, weights: "Weights") -> "LanguageModel": ...

    def hold(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, kept until something is held under another key."""

    def advance(self, steps: float) -> None:
        """Reports progress within a batch, in steps."""

    def should_save(self) -> bool:
        """Whether so much is done since the last `save` that it would be a pity to lose it."""

    def save(self, name: str, pages: Iterable[tuple["Step", Artifact]]) -> None:
        """Keeps a page of each step's unfinished work, in place of any page of that name."""

    def saved(self, step: "Step") -> list[Artifact]:
        """The step's pages in the order of their names, those of a broken run included."""


@dataclass(frozen=True)
class Cost:
    """The bytes that a step needs, for `plan` to add up."""

    disk: int = 0
    """What it is sure to write."""
    disk_at_most: int = 0
    """What it may write beside that."""
    memory: Mapping[Hashable, int] = field(default_factory=dict)
    """What it holds, by name. The steps of a batch hold a thing of one name only once."""
    is_paged: bool = False
    """Whether it is written in pages, which lie on disk beside it for a moment."""


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class Inputs:
    """Bundles other steps, for a step to hold as one field. A subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)


@dataclass_transform(
    eq_default=False, kw_only_default=True, frozen_default=True, field_specifiers=(field,)
)
class _Record:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False, kw_only=True)(cls)


class Step(_Record):
    """A unit of cached work. A subclass is a frozen dataclass.

    Its fields are all that it may read, and they make its key: options by their value, and other
    steps by the content of their artifacts. A field with `compare=False` is left out. So a step
    may read an input's artifact, but not the input's own fields.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it whenever the same fields would give another artifact."""
    batched_over: ClassVar[tuple[str, ...]] = ("concept",)

    about: Mapping[str, str | int] = field(compare=False)
    """Names the step for people. Names change no result."""
    size: str = field(compare=False, default="")
    study_variant: str = field(compare=False, default="")
    """The name of the study's variant that it is for. It is empty for the study as written."""

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def name(self) -> str:
        return f"{self.kind} {describe(self.about, self.study_variant)}"

    @property
    def model(self) -> "Weights | None":
        """The model that it loads."""
        return None

    @property
    def device(self) -> Literal["cpu", "accelerator"]:
        return "cpu" if self.model is None else "accelerator"

    @property
    def batch(self) -> Batch:
        shared = (item for item in self.about.items() if item[0] not in self.batched_over)
        return Batch(self.kind, tuple(shared))

    @cached_property
    def inputs(self) -> tuple["Step", ...]:
        return tuple(dict.fromkeys(_steps_in(keyed_fields(self))))

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple["Step", Artifact]]:
        """Computes the missing steps of a batch, yielding each as soon as it is done."""
        for step in steps:
            yield step, step.compute(context)

    def compute(self, context: Context) -> Artifact:
        raise NotImplementedError

    def cost(self, examples: int, width: int) -> Cost:
        """Given the number of its task's examples, and the width of their activations."""
        return Cost()

    def work(self, sizes: DataSizes) -> Work:
        """For `plan` to estimate the time. It need only be right within half or twice."""
        return Work(seconds=0.005)

    def without(self, missing: Set["Step"]) -> "Step | None":
        """For a partial run: the same over fewer inputs, if it can do without some."""
        return None


class ModelStep(Step):
    weights: "Weights"

    @property
    def model(self) -> "Weights":
        return self.weights


def keyed_fields(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in fields(value) if f.compare}


def describe(about: Mapping[str, str | int], variant: str = "") -> str:
    defaults = {"prompt": "default", "read_at": "last", "site": "residual"}
    shown = {key: value for key, value in about.items() if defaults.get(key) != value}
    names = " · ".join(f"layer {v}" if key == "layer" else str(v) for key, v in shown.items())
    return f"{names} [{variant}]" if variant else names


def warning(message: str, hint: str | None = None) -> Row:
    return {"message": message, "hint": hint}


def vanished(what: object) -> UserError:
    hint = "run the study again, which computes what is missing"
    return UserError(f"{what} was deleted or cut short while the run needed it", hint)


def _steps_in(value: Any) -> Iterator[Step]:
    if isinstance(value, Step):
        yield value
    elif isinstance(value, Inputs):
        yield from _steps_in(keyed_fields(value))
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _steps_in(item)
    elif isinstance(value, tuple) and value and isinstance(value[0], Step | Inputs | tuple):
        for item in value:
            yield from _steps_in(item)

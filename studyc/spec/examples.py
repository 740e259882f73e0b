"""The keys that say where a task's examples come from."""

from __future__ import annotations

import codecs
import re
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    model_serializer,
    model_validator,
)

from studyc.core.registry import registered
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import ExpressionText, Invalid, Names, Section, Values, one_of
from studyc.spec.locations import Location, Locations

if TYPE_CHECKING:
    from studyc.data.streams import Stream
    from studyc.spec.study import Study

FileFormat = Literal[
    "csv", "tsv", "lines", "xlsx", "json", "jsonl", "parquet", "arrow", "conllu", "conll"
]
_FORMATS: dict[str, FileFormat] = {f".{name}": name for name in get_args(FileFormat)}
_FORMATS |= {".tab": "tsv", ".txt": "csv", ".ndjson": "jsonl", ".feather": "arrow"}
_KEYS_OF_FORMATS = {
    "header": ("csv", "tsv", "lines", "xlsx", "json", "jsonl", "conll"),
    "quote": ("csv", "tsv"),
    "rows_at": ("json",),
}


def _encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except (LookupError, ValueError):
        raise Invalid(f"unknown encoding `{name}`", "try utf-8, utf-16 or cp1252") from None
    return name


Encoding = Annotated[str, AfterValidator(_encoding)]


def _count_alone(value: Any) -> Any:
    return value if isinstance(value, dict) else {"n": value}


def split_name(name: str) -> tuple[str, FileFormat | None]:
    """A file's name without its extensions, and the format that they state."""
    path = PurePath(re.sub(r"(?i)\.gz\Z", "", name))
    return path.stem, _FORMATS.get(path.suffix.lower())


class Subset(Section):
    """A seeded random subset of the examples."""

    n: PositiveInt
    """How many examples, or groups."""
    by: str | None = None
    """A column whose groups are drawn whole, such as `sentence`."""

    @model_serializer
    def _as_written(self) -> Any:
        return self.n if self.by is None else dict(self)


class RandomTokens(Section):
    """Examples whose one column, `tokens`, enters the prompt as ids of ordinary tokens."""

    n: PositiveInt
    """How many examples."""
    length: Annotated[int, Field(ge=1, le=100_000)]
    """How many tokens each has."""


class ExampleSource(Section):
    """The keys of a plugin's source of examples that are too many to store."""

    key: ClassVar[str]
    """What it is called under `examples`."""
    noun: ClassVar[str]
    """Its sequences, in the plural, for messages."""
    concepts: ClassVar[dict[str, Any]]
    """Its one concept, as a task would write it."""

    def open(self, study: Study, task: str, findings: Findings) -> Stream[Any] | None:
        """None after an error."""
        raise NotImplementedError


class Examples(Section):
    """Where a task's examples come from: `grid`, `rows`, `file`, `random_tokens` or a stream."""

    grid: Annotated[dict[str, Values], Field(min_length=1)] | None = None
    """Every combination of these values, the last key fastest. `0..99` includes both ends."""
    rows: Annotated[tuple[dict[str, Any], ...], Field(min_length=1)] | None = None
    """A mapping of columns to values for each example. A value may be a list or a mapping."""
    file: Locations | None = None
    """A path, a glob, a download, or a list of them. Several files add the column `file`."""
    random_tokens: RandomTokens | None = None
    """Runs of tokens that are drawn from each model's vocabulary by the seed."""
    format: FileFormat | None = None
    """The kind of file. By default, from its extension."""
    header: Names = ()
    """The column names of a file that has none."""
    quote: Literal["none", '"', "'"] | None = None
    """What encloses a cell: `"` by default. `none` where quotation marks are ordinary text."""
    rows_at: str | None = None
    """The key of a JSON object that holds the rows. By default, the only one that holds objects."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    """The separator of a CSV file. By default, the comma, semicolon or tab of its header."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of a CSV file. If it is stated, the other mark may divide thousands."""
    encoding: Encoding = "utf-8"
    """The encoding of a text file."""
    text: Names = ()
    """Columns to read as text though they look like numbers, such as versions."""
    lists: Names = ()
    """Columns whose cells spell a list, as pandas writes one: `['gem', 'gems']`."""
    columns: dict[str, ExpressionText] = {}
    """Helper columns, each an expression."""
    first: PositiveInt | None = None
    """Keeps only this many rows from the start, before `where`."""
    where: ExpressionText | None = None
    """Keeps the examples for which this is true."""
    sample: (
        Annotated[Subset, BeforeValidator(_count_alone, json_schema_input_type=Subset | int)] | None
    ) = None
    """Then keeps a seeded random subset: this many examples, or `{n, by}` for whole groups."""
    store: Literal["all", "used"] = "all"
    """Which columns the database keeps: `all`, or only those that the study reads."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = ("grid", "rows", "file", "random_tokens", *registered("sources"))
        one_of({name: getattr(self, name) for name in sources}, "`examples`")
        if self.stream and (idle := self.model_fields_set - set(sources)):
            raise Invalid(f"`{min(idle)}` has no meaning beside `{self.stream.key}`", "remove it")
        if self.format is not None and self.file is None:
            raise Invalid("`format` has no meaning without a `file`", "remove it")
        for key, formats in _KEYS_OF_FORMATS.items():
            if getattr(self, key) and not self.may_be(*formats):
                in_turn = " or ".join(filter(None, [", ".join(formats[:-1]), formats[-1]]))
                hint = "remove it, or state the file's `format`"
                raise Invalid(f"`{key}` is only for a {in_turn} file", hint)
        if self.delimiter is not None and self.delimiter == self.quote:
            raise Invalid("`delimiter` and `quote` are the same character", "change one")
        return self

    @property
    def stream(self) -> ExampleSource | None:
        return next((each for _, each in self if isinstance(each, ExampleSource)), None)

    @property
    def stated_decimal(self) -> str | None:
        return self.decimal if "decimal" in self.model_fields_set else None

    @property
    def noun(self) -> str:
        return self.stream.noun if self.stream else "prompts"

    @property
    def locations(self) -> tuple[Location, ...]:
        return self.file if isinstance(self.file, tuple) else (self.file,) if self.file else ()

    @property
    def formats(self) -> set[FileFormat | None]:
        """Of its files, as far as the study states them."""
        names = (each if isinstance(each, str) else each.name for each in self.locations)
        return {self.format or split_name(name)[1] for name in names}

    def may_be(self, *formats: str) -> bool:
        return not self.formats.isdisjoint(formats)

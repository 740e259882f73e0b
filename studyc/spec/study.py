"""The study file as frozen models. Their docstrings are the reference and the JSON Schema."""

import codecs
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    model_validator,
)

from studyc.spec.fields import (
    Cell,
    ExpressionText,
    FilePath,
    Invalid,
    Layers,
    Names,
    Section,
    Several,
    Site,
    Template,
    Values,
    one_of,
    one_or_more,
)
from studyc.spec.thresholds import Thresholds

Claim = Literal["decodability", "shape", "ownership", "causal_use"]
Setting = Literal["raw", "answer", "norm"]
Keep = Literal["correct", "all", "correct_in_all"]
Diagnostic = Literal[
    "lda",
    "marchenko_pastur",
    "superposition",
    "distances",
    "periodicity",
    "mahalanobis",
    "norms",
    "floors",
]
TAG_PREFIX = "tag:"


def _bins(value: Any) -> int | tuple[float, ...]:
    if type(value) is int and 2 <= value <= 10_000:
        return value
    numbers = isinstance(value, list | tuple) and all(type(x) in (int, float) for x in value)
    if numbers and len(value) >= 3 and all(low < high for low, high in pairwise(value)):
        return tuple(map(float, value))
    raise Invalid(
        "`bins` takes a count of quantiles from 2 to 10,000, or three or more rising edges",
        "the edges include the two outer ones: `[0, 10, 100]` makes two bins",
    )


def _diagnostics(value: Any) -> Any:
    if isinstance(value, bool):
        return get_args(Diagnostic) if value else ()
    return [value] if isinstance(value, str) else value


def _encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except (LookupError, ValueError):
        raise Invalid(f"unknown encoding `{name}`", "try utf-8, utf-16 or cp1252") from None
    return name


def _folder_name(name: str) -> str:
    if not name.strip(". ") or set(name) & set("/\\\0"):
        raise Invalid(f"`{name}` cannot name a folder", "use a name without slashes")
    return name


def concept_fields(value: Any) -> Any:
    """A concept's mapping, from any of the ways to write one."""
    if value is None:
        return {}
    return {"value": value} if isinstance(value, str | int | float) else value


class Concept(Section):
    """A property of each example. With no `value` or `joint`, it is the column of its name."""

    value: ExpressionText | None = None
    """An expression over columns, constants, `answer` and other concepts."""
    joint: Annotated[Several[str], Field(min_length=2)] | None = None
    """Concepts whose combinations are this one's values, the first most significant."""
    kind: Literal["categorical", "continuous"] = "categorical"
    """A continuous concept may be fractional, and a centroid probe needs its `bins`."""
    bins: Annotated[Any, PlainValidator(_bins, json_schema_input_type=int | list[float])] | None = (
        None
    )
    """A count of quantiles, or the edges of the bins. A value on an edge goes up."""
    order: Annotated[Several[Cell], Field(min_length=2)] | None = None
    """The values from first to last. Text has no shape verdict without it."""
    related: Names = ()
    """Concepts that could produce the same geometry, removed to test ownership."""
    periods: Annotated[Several[Annotated[float, Field(gt=1)]], one_or_more(float)] = ()
    """Periods known in advance, in steps of the ordered values. They join the candidates."""
    tags: Names = ()
    """Labels that group rows in reports. A probe can choose concepts by `tag:NAME`."""

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        one_of({"value": self.value, "joint": self.joint}, "a concept", required=False)
        coding = {"joint": self.joint, "bins": self.bins, "order": self.order}
        one_of(coding, "a concept", required=False)
        return self


class Examples(Section):
    """Where a task's examples come from: one of `grid`, `rows` and `file`."""

    grid: Annotated[dict[str, Values], Field(min_length=1)] | None = None
    """Every combination of these values, the last key fastest. `0..99` includes both ends."""
    rows: Annotated[tuple[dict[str, Cell], ...], Field(min_length=1)] | None = None
    """A mapping of columns to values for each example."""
    file: FilePath | None = None
    """A CSV, TSV, JSON, JSON Lines or Parquet file."""
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    """The separator of a CSV file. By default, the comma, semicolon or tab of its header."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of a CSV file."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The encoding of a text file."""
    text: Names = ()
    """Columns to read as text though they look like numbers, such as versions."""
    columns: dict[str, ExpressionText] = {}
    """Helper columns, each an expression."""
    where: ExpressionText | None = None
    """Keeps the examples for which this is true."""
    sample: PositiveInt | None = None
    """Then keeps a seeded random subset of this size."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        one_of({"grid": self.grid, "rows": self.rows, "file": self.file}, "`examples`")
        return self


class Task(Section):
    """Examples, how they are put to a model, and the concepts that they carry."""

    examples: Examples
    """The table of examples."""
    constants: dict[str, Any] = {}
    """Named lists and tables for expressions."""
    prompt: Annotated[
        dict[str, Template],
        BeforeValidator(
            lambda value: {"default": value} if isinstance(value, str) else value,
            json_schema_input_type=str | dict[str, str],
        ),
    ] = {}
    """A template with `{name}` fields, or named variants that are analysed apart."""
    chat: bool = False
    """Sends the prompt as a user's message through the model's chat template."""
    answer: ExpressionText | None = None
    """What the model should write next, as an expression. It may span several tokens."""
    match: Literal["whole", "prefix"] = "whole"
    """`whole` also asks that the next token does not extend the answer (12 is not 123)."""
    keep: Keep | None = None
    """Which examples to analyse: by default `correct` where there is an answer, else `all`."""
    single_token: bool = False
    """Keeps only examples whose answer is one token in every model of the task."""
    read_at: Annotated[Several[Site], Field(min_length=1), one_or_more(str)] = ("last",)
    """Where activations are read and changed: `last`, `field:NAME` or `answer:INDEX`."""
    include: Names = ()
    """Files of concepts. Later files override earlier ones, and the task overrides all."""
    concepts: dict[
        str,
        Annotated[
            Concept, BeforeValidator(concept_fields, json_schema_input_type=Concept | str | None)
        ],
    ] = {}
    """The concepts by name. An expression alone is short for `{value: ...}`."""
    thresholds: Thresholds = Thresholds()
    """Overrides the study's thresholds for this task."""

    def concepts_among(self, selectors: tuple[str, ...] | None) -> list[str]:
        """The concepts that a probe's list of names and tags picks; all for None."""
        return [
            name
            for name, concept in self.concepts.items()
            if selectors is None
            or not {name, *(TAG_PREFIX + tag for tag in concept.tags)}.isdisjoint(selectors)
        ]


class Model(Section):
    """A language model, or activations stored by another tool."""

    source: str | None = None
    """A name on the Hugging Face hub, or a folder."""
    activations: FilePath | None = None
    """An `.npz` or `.safetensors` file: an array per layer number, a row per example."""
    layers: Layers = None
    """Layer L is the output of block L, from 0. A list, a range such as `4..8`, or `all`."""
    revision: Names = ()
    """A branch, tag or commit on the hub. A list is a sweep over checkpoints."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is the checkpoint's own half precision where the device runs it fast, else float32."""
    bos: bool | None = None
    """Whether prompts begin with one start token. By default, as the tokenizer decides."""
    tasks: Names | None = None
    """The tasks to run on this model; all by default."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        one_of({"source": self.source, "activations": self.activations}, "a model")
        if self.activations and (idle := self.model_fields_set & {"revision", "dtype", "bos"}):
            raise Invalid(f"`{min(idle)}` has no meaning for stored activations", "remove it")
        return self


class CentroidProbe(Section):
    """The four claims, tested on the subspace that a concept's centroids span."""

    type: Literal["centroid"]
    """The kind of probe."""
    claims: Annotated[Several[Claim], Field(min_length=1), one_or_more(Claim)] | None = None
    """The claims to test, with those that they rest on. By default, all that can apply."""
    settings: Annotated[Several[Setting], Field(min_length=1), one_or_more(Setting)] = ("raw",)
    """`raw`; `answer` removes the answer token's unembedding; `norm` scales to length 1."""
    models: Names | None = None
    """The models to probe; all by default."""
    tasks: Names | None = None
    """The tasks to probe; all by default."""
    layers: Layers = None
    """Which of each model's `layers` to probe; all by default."""
    concepts: Names | None = None
    """Names of concepts, or `tag:NAME`. By default, all but continuous ones without bins."""
    intervene_on: Names | None = None
    """Limits causal use, the costly claim, to these concepts or tags."""
    diagnostics: Annotated[
        Several[Diagnostic],
        BeforeValidator(_diagnostics, json_schema_input_type=bool | Diagnostic | list[Diagnostic]),
    ] = get_args(Diagnostic)
    """The checks that qualify verdicts and change none: `true`, `false`, or a list of them."""


class Study(Section):
    """A study: models, tasks, and the probes to run on them."""

    studyc: Literal[1]
    """The version of the study file's format."""
    name: Annotated[str, AfterValidator(_folder_name)]
    """Names the report, and the default output folder `runs/NAME`."""
    seed: NonNegativeInt = 0
    """Fixes every random draw."""
    models: dict[str, Model]
    """The models by name."""
    tasks: dict[str, Task]
    """The tasks by name."""
    probes: dict[str, CentroidProbe]
    """The probes by name."""
    thresholds: Thresholds = Thresholds()
    """The numbers of the methods."""

    def tasks_of(self, model: str) -> list[str]:
        return _chosen(self.tasks, self.models[model].tasks)

    def models_of(self, task: str) -> list[str]:
        return [model for model in self.models if task in self.tasks_of(model)]

    def pairs_of(self, probe: CentroidProbe) -> list[tuple[str, str]]:
        """The (model, task) pairs that a probe covers."""
        return [
            (model, task)
            for model in _chosen(self.models, probe.models)
            for task in _chosen(self.tasks_of(model), probe.tasks)
        ]

    def concepts_of(self, probe: CentroidProbe, task: str) -> list[str]:
        concepts = self.tasks[task].concepts
        return [
            name
            for name in self.tasks[task].concepts_among(probe.concepts)
            if concepts[name].kind == "categorical" or concepts[name].bins
        ]

    def thresholds_of(self, task: str) -> Thresholds:
        return self.thresholds.overridden_by(self.tasks[task].thresholds)


def _chosen(names: dict[str, Any] | list[str], wanted: tuple[str, ...] | None) -> list[str]:
    return [name for name in names if wanted is None or name in wanted]

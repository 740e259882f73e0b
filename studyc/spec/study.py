"""The study file as frozen models. Their docstrings are the reference and the JSON Schema."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from studyc.core.registry import registered
from studyc.spec.analyses import Analysis, Covering, Intervention, Probe
from studyc.spec.concept import Concept, concept_fields
from studyc.spec.conversations import (
    CORRECT,
    DAMAGE,
    OUTPUT,
    REASONING,
    ROLES,
    Classifier,
    FewShot,
    Generation,
    Message,
)
from studyc.spec.counterfactuals import Counterfactual
from studyc.spec.examples import Examples
from studyc.spec.expressions import template_pieces
from studyc.spec.fields import (
    AnswerText,
    ExpressionText,
    Invalid,
    Layers,
    Names,
    Section,
    Several,
    Template,
    beside_study,
    one_of,
    one_or_more,
)
from studyc.spec.positions import PositionText
from studyc.spec.thresholds import Thresholds

KeepChoice = Literal["correct", "all", "correct_in_all"]
T = TypeVar("T", bound=Thresholds)
NO_UNIT = "none"
TAG_PREFIX = "tag:"
_NO_CHAT_OPTIONS = {
    *("add_generation_prompt", "chat_template", "continue_final_message", "conversation"),
    *("conversations", "max_length", "messages", "padding", "return_assistant_tokens_mask"),
    *("return_dict", "return_tensors", "self", "fixed_dates", "tokenize", "tokenizer_kwargs"),
    "truncation",
}


def _folder_name(name: str) -> str:
    if not name.strip(". ") or set(name) & set("/\\\0"):
        raise Invalid(f"`{name}` cannot name a folder", "use a name without slashes")
    return name


def _chat_options(options: dict[str, Any]) -> dict[str, Any]:
    for name in sorted(_NO_CHAT_OPTIONS & set(options)):
        raise Invalid(f"`{name}` is no variable of a chat template", "remove it")
    return options


def _amount(value: Any) -> int | float:
    if (type(value) is int and value >= 1) or (type(value) is float and 0 < value < 1):
        return value
    raise Invalid(f"`{value}` is neither a share nor a count", "write `0.2` or `500`, say")


def _stored(value: Any, info: ValidationInfo) -> dict[str, str] | str | None:
    files = value if isinstance(value, dict) else {"": value}
    if value is not None and not (files and all(isinstance(file, str) for file in files.values())):
        hint = "write `acts.npz`, or `{train: train.npz, other: other.npz}`"
        raise Invalid("`activations` is a file, or a file for each task", hint)
    if isinstance(value, dict):
        return {str(task): beside_study(file, info) for task, file in value.items()}
    return value and beside_study(value, info)


_Stored = str | dict[str, str] | None
Amount = Annotated[int | float, PlainValidator(_amount, json_schema_input_type=float)]
_Turns = Annotated[tuple[Message, ...], Field(min_length=1)]


def _column_or_turns(value: Any) -> Any:
    """The form says which is meant, so that an error speaks of that one alone."""
    return value if isinstance(value, str | None) else TypeAdapter(_Turns).validate_python(value)


def _expression_or_classifier(value: Any) -> Any:
    kind: Any = Classifier if isinstance(value, dict | Classifier) else ExpressionText
    return TypeAdapter(kind).validate_python(value)


_Measure = Annotated[str | Classifier, BeforeValidator(_expression_or_classifier)]


_Grid = dict[
    str,
    Annotated[
        tuple[Any, ...],
        Field(min_length=1),
        BeforeValidator(
            lambda v: v if isinstance(v, list | tuple) else [v], json_schema_input_type=Any
        ),
    ],
]


def _one_grid_or_several(value: Any) -> Any:
    kind: Any = tuple[_Grid, ...] if isinstance(value, list | tuple) else _Grid
    return TypeAdapter(kind).validate_python(value)


class Split(Section):
    """What trained probes hold out: shares, or counts, of the groups or of a stream's sequences."""

    by: str | None = None
    """A column or concept whose groups stay together. By default, each concept's units."""
    validation: Amount | None = None
    """Decides when training stops. By default a tenth, and at most 512 sequences of a stream."""
    test: Amount | None = None
    """Gives the scores. By default a fifth, and at most 1,000 sequences of a stream."""
    given: ExpressionText | None = None
    """The data's own split: an expression that gives `train`, `validation` or `test`."""
    folds: Literal[0] | Annotated[int, Field(ge=2, le=100)] | None = None
    """Also cross-validates, in this many folds. By default 5 for small data, and else 0."""

    @model_validator(mode="after")
    def _leaves_some(self) -> Self:
        if self.given is not None and (idle := self.model_fields_set & {"validation", "test"}):
            raise Invalid(f"`{min(idle)}` has no meaning beside `given`", "remove it")
        if sum(part for part in (self.validation, self.test) if isinstance(part, float)) >= 1:
            raise Invalid("`validation` and `test` leave nothing to train on", "lower them")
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
    """A template with `{name}` fields, or named variants. An encoder answers at `{mask}`."""
    messages: Annotated[str | _Turns | None, BeforeValidator(_column_or_turns)] = None
    """In place of `prompt`, a conversation: a list of `{role, content}`, or a column of those."""
    few_shot: FewShot | None = None
    """Fills the field `{few_shot}` with other examples."""
    chat: bool = False
    """Sends the prompt as a user's message through the model's chat template."""
    system: str | None = None
    """A system message before it, as plain text."""
    chat_options: Annotated[dict[str, Any], AfterValidator(_chat_options)] = {}
    """Variables of the chat template. `date` is also the day that it takes for today."""
    answer: AnswerText | None = None
    """What the model should say next, or a classifier's label. Of a list, any one is correct."""
    foil: AnswerText | None = None
    """The wrong answer to compare with, or a list. `correct` then means likelier than each."""
    choices: AnswerText | None = None
    """In place of `foil`, all the options. `correct` then means that `answer` is the likeliest."""
    generate: Generation | None = None
    """Lets the model continue each prompt. The text is `output`, and `answer` is sought in it."""
    measures: dict[str, _Measure] = {}
    """Scores of `output` by name: an expression, or `{classifier, label}`."""
    counterfactuals: dict[str, Counterfactual] = {}
    """Other prompts for each example, by name, for an intervention's `from`."""
    spelling: Literal["auto", "exact"] = "auto"
    """`auto` settles the space before an answer; `exact` takes the answer as written."""
    match: Literal["whole", "prefix"] = "whole"
    """`whole` also asks that the next token does not extend the answer (12 is not 123)."""
    keep: KeepChoice | None = None
    """Which examples to analyse: by default `correct` if a trained model answers, else `all`."""
    single_token: bool = False
    """Keeps only examples whose answer is one token in every model of the task."""
    too_long: Literal["error", "skip", "truncate"] = "error"
    """What becomes of an example with more tokens than the model reads."""
    read_at: Annotated[Several[PositionText], Field(min_length=1), one_or_more(str)] = ("last",)
    """Where to read and edit, such as `last`, `field:NAME` or `each`. A stream has only `all`."""
    unit: str | None = None
    """The column whose rows are not independent, or `none`. By default inferred, or `sentence`."""
    split: Split = Split()
    """What trained probes hold out."""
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

    @model_validator(mode="before")
    @classmethod
    def _a_stream_brings_its_concept(cls, data: Any) -> Any:
        examples = data.get("examples") if isinstance(data, dict) else None
        for key, source in registered("sources").items() if isinstance(examples, dict) else ():
            if data["examples"].get(key) is not None:
                return {"read_at": "all", "concepts": source.concepts} | data
        return data

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        one_of({"prompt": self.prompt or None, "messages": self.messages}, "a task", required=False)
        one_of({"foil": self.foil, "choices": self.choices}, "a task", required=False)
        if self.messages is not None and self.system is not None:
            raise Invalid("`system` has no meaning beside `messages`", "make it the first turn")
        if self.measures and self.generate is None:
            raise Invalid("`measures` score the `output`", "add `generate: {tokens: 32}`, say")
        return self

    @property
    def templates(self) -> dict[str, str]:
        """Those of each variant. The turns of a conversation are joined into one."""
        if isinstance(self.messages, tuple):
            return {"default": "\n".join(message.content for message in self.messages)}
        return self.prompt if self.messages is None else {"default": f"{{{self.messages}}}"}

    @property
    def is_chat(self) -> bool:
        return self.chat or self.messages is not None

    @property
    def has_foils(self) -> bool:
        return self.foil is not None or self.choices is not None

    @property
    def output_measures(self) -> tuple[str, ...]:
        """What an intervention can measure of generated text."""
        graded = (CORRECT,) * (self.answer is not None)
        return tuple(dict.fromkeys((*self.measures, *graded, *DAMAGE))) if self.generate else ()

    def fields_in(self, variant: str) -> tuple[str, ...]:
        """Those of its template, in order. A name may recur."""
        template = "" if isinstance(self.messages, str) else self.templates[variant]
        return tuple(name for _, name, _ in template_pieces(template) if name)

    def parts_in(self, variant: str) -> tuple[str, ...]:
        """The roles and outputs that act as fields, unless the template has one of that name."""
        parts = (*ROLES, REASONING) if self.messages is not None else ("user",) * self.chat
        parts += (REASONING, OUTPUT) if self.generate else ()
        return tuple(part for part in dict.fromkeys(parts) if part not in self.fields_in(variant))

    def is_in_output(self, position: str) -> bool:
        """Whether a position lies in the text that the model generates."""
        parts = {part for variant in self.templates for part in self.parts_in(variant)}
        name = position.partition(":")[2].partition("+")[0]
        return self.generate is not None and name in parts & {OUTPUT, REASONING}

    def concepts_among(self, selectors: tuple[str, ...] | None) -> list[str]:
        """The concepts that a probe's list of names and tags picks; all for None."""
        return [
            name
            for name, concept in self.concepts.items()
            if selectors is None
            or not {name, *(TAG_PREFIX + tag for tag in concept.tags)}.isdisjoint(selectors)
        ]


class Synthetic(Section):
    """Random coding: an activation is the sum of a fixed random vector for each role's filler."""

    concept: str
    """The concept that is coded."""
    width: Annotated[int, Field(ge=1, le=16_384)]
    """The size of an activation."""


class Model(Section):
    """A language model, activations stored by another tool, or a synthetic baseline."""

    source: str | None = None
    """A name on the Hugging Face hub, a folder, or a checkpoint file that a model adapter reads."""
    activations: Annotated[Any, PlainValidator(_stored, json_schema_input_type=_Stored)] = None
    """An `.npz` or `.safetensors` file with an array per layer number, or one for each task."""
    synthetic: Synthetic | None = None
    """A baseline that needs no model. Its one layer is 0."""
    layers: Layers = None
    """Layer L is the output of block L, from 0. A list, a range such as `4..8`, or `all`."""
    revision: Names = ()
    """A branch, tag or commit on the hub. A list is a sweep over checkpoints."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32. A half precision saves memory and time, and blurs small effects."""
    bos: bool | None = None
    """Whether prompts begin with one start token. By default, if the tokenizer or an SAE asks."""
    untrained: bool = False
    """Keeps the architecture and the tokenizer, and draws the weights from the study's seed."""
    tasks: Names | None = None
    """The tasks to run on this model: all by default, or those that `activations` names."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        one_of({k: getattr(self, k) for k in ("source", "activations", "synthetic")}, "a model")
        idle = self.model_fields_set & {"revision", "dtype", "bos", "untrained"}
        if self.source is None and idle:
            raise Invalid(f"`{min(idle)}` has no meaning for {self.noun}", "remove it")
        return self

    @property
    def task_names(self) -> tuple[str, ...] | None:
        by_task = isinstance(self.activations, dict) and self.tasks is None
        return tuple(self.activations) if by_task else self.tasks

    def stored_for(self, task: str) -> str | None:
        """The file of a task's activations."""
        stored: dict[str, str] | str | None = self.activations
        return stored.get(task) if isinstance(stored, dict) else stored

    @property
    def noun(self) -> str:
        """What stands in for a `source`."""
        return "a synthetic code" if self.synthetic else "stored activations"


class Study(Section):
    """A study: models, tasks, and the probes to run on them."""

    studyc: Literal[1]
    """The version of the study file's format."""
    name: Annotated[str, AfterValidator(_folder_name)]
    """Names the report, and the default output folder `runs/NAME`."""
    question: str | None = None
    """What the study asks, in a sentence that the report leads with."""
    seed: NonNegativeInt = 0
    """Fixes every random draw."""
    models: dict[str, Model]
    """The models by name."""
    tasks: dict[str, Task]
    """The tasks by name."""
    probes: dict[str, Probe] = {}
    """The probes by name."""
    interventions: dict[str, Intervention] = {}
    """The interventions by name."""
    thresholds: Thresholds = Thresholds()
    """The numbers of the methods."""
    vary: Annotated[_Grid | tuple[_Grid, ...], BeforeValidator(_one_grid_or_several)] = {}
    """Other values for keys such as `models.gpt2.bos`, one at a time. In a list, keys cross."""
    expect: dict[str, str] = {}
    """SQL queries by name. Each must give rows, and its first column must be true in all."""

    @property
    def analyses(self) -> list[tuple[str, Analysis]]:
        return [*self.probes.items(), *self.interventions.items()]

    def tasks_named(self, names: tuple[str, ...] | None) -> list[str]:
        return _chosen(self.tasks, names)

    def tasks_of(self, model: str) -> list[str]:
        return self.tasks_named(self.models[model].task_names)

    def models_of(self, task: str) -> list[str]:
        return [model for model in self.models if task in self.tasks_of(model)]

    def pairs_of(self, probe: Covering) -> list[tuple[str, str]]:
        """The (model, task) pairs that a probe or an intervention covers."""
        return [
            (model, task)
            for model in _chosen(self.models, probe.models)
            for task in _chosen(self.tasks_of(model), probe.tasks)
        ]

    def concepts_of(self, probe: Probe, task: str) -> list[str]:
        concepts = self.tasks[task].concepts
        return [
            name
            for name in self.tasks[task].concepts_among(probe.concepts)
            if probe.reads_concepts and not probe.refusal(concepts[name])
        ]

    def probes_of(self, task: str, concept: str) -> list[Probe]:
        return [
            probe
            for probe in self.probes.values()
            if task in dict.fromkeys(name for _, name in self.pairs_of(probe))
            and concept in self.concepts_of(probe, task)
        ]

    def naming(self, task: str, concept: str) -> str:
        """For messages. Tasks can include the same file, so a line does not say which is meant."""
        return f"`{concept}` in `{task}`" if len(self.tasks) > 1 else f"`{concept}`"

    def trains_on(self, task: str) -> bool:
        """If not, all of the task's examples can be tested on."""
        probes = (
            probe for name in self.tasks[task].concepts for probe in self.probes_of(task, name)
        )
        splitting = (each.splits(self, task) for each in self.interventions.values())
        others = (probe for probe in self.probes.values() if probe.asks_of(self, task))
        return any(probe.holds_out for probe in (*probes, *others)) or any(splitting)

    def thresholds_of(self, task: str, kind: type[T]) -> T:
        """A study's thresholds are of every plugin's `kind` at once."""
        return cast(T, self.thresholds.overridden_by(self.tasks[task].thresholds))


def counterpart(name: str, names: Collection[str]) -> str | None:
    """The prompt or position of another task that answers to this one: its namesake or only one."""
    return name if name in names else next(iter(names)) if len(names) == 1 else None


def _chosen(names: dict[str, Any] | list[str], wanted: tuple[str, ...] | None) -> list[str]:
    return [name for name in names if wanted is None or name in wanted]

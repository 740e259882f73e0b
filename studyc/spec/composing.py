"""Adds to the study file's models the types, sources and thresholds that the registry holds."""

from functools import cache, reduce
from operator import or_
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo, create_model

from studyc.core.registry import by_name, plugins, registered
from studyc.spec.analyses import Analysis
from studyc.spec.examples import Examples
from studyc.spec.fields import Section
from studyc.spec.study import Study, Task
from studyc.spec.thresholds import Thresholds

_DEFAULT_TYPES = {"interventions": "edit"}


@cache
def thresholds_model() -> type[Thresholds]:
    kinds = [plugin.thresholds for plugin in plugins() if plugin.thresholds]
    by_name((name, kind) for kind in kinds for name in kind.model_fields)
    # pydantic lists the fields of the last base first.
    return create_model("Thresholds", __base__=tuple(kinds[::-1]), __doc__=Thresholds.__doc__)


@cache
def study_model() -> type[Study]:
    thresholds = thresholds_model(), thresholds_model()()
    sources = {
        key: (kind | None, Field(None, description=kind.__doc__))
        for key, kind in registered("sources").items()
    }
    task = _with(Task, examples=(_with(Examples, **sources), ...), thresholds=thresholds)
    return _with(  # type: ignore[no-any-return]
        Study,
        tasks=(dict[str, task], ...),  # type: ignore[valid-type]
        probes=(_by_type("probes"), {}),
        interventions=(_by_type("interventions"), {}),
        thresholds=thresholds,
    )


def analysis_type(section: str, written: Any) -> type[Analysis]:
    """The class for an entry of `probes` or `interventions`. Raises pydantic's error if none."""
    typed = _tag(section).model_validate(written)
    return registered(section)[typed.type]  # type: ignore[no-any-return]


@cache
def _tag(section: str) -> Any:
    choices: Any = Literal[tuple(registered(section))]
    return create_model("Typed", type=(choices, _DEFAULT_TYPES.get(section, ...)))


def _by_type(section: str) -> Any:
    """A tagged union would put the tag into each error's path, which names a place in the file."""

    def validate(value: Any, info: ValidationInfo) -> Analysis:
        return analysis_type(section, value).model_validate(value, context=info.context)

    union = reduce(or_, registered(section).values())
    return dict[str, Annotated[union, PlainValidator(validate, json_schema_input_type=union)]]  # type: ignore[valid-type]


def _with(base: type[Section], **fields: Any) -> Any:
    return create_model(base.__name__, __base__=base, __doc__=base.__doc__, **fields)

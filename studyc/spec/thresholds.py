"""The base of each plugin's thresholds. A step reads only those that its method's rule names."""

from dataclasses import fields
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field

from studyc.spec.fields import Section

Rule = TypeVar("Rule")
Proportion = Annotated[float, Field(ge=0, le=1)]
Percentile = Annotated[float, Field(ge=0, le=100)]
Resamples = Annotated[int, Field(ge=2, le=1_000_000)]
Folds = Annotated[int, Field(ge=2, le=100)]


class Thresholds(Section):
    """The numbers that the methods use. Where a paper gives one, it is the default."""

    def rule(self, kind: type[Rule]) -> Rule:
        """A method's rule: a dataclass whose fields are named after thresholds."""
        dataclass: Any = kind
        return kind(**{field.name: getattr(self, field.name) for field in fields(dataclass)})

    def overridden_by(self, other: Self) -> Self:
        return self.model_copy(update=other.model_dump(exclude_unset=True))

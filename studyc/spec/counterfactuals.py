"""A counterfactual of the study file."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from studyc.spec.fields import ExpressionText, Invalid, Names, Section, one_of


class Counterfactual(Section):
    """For each example, another prompt whose activations an intervention can take."""

    set: Annotated[dict[str, ExpressionText], Field(min_length=1)] | None = None
    """Replaces these columns all at once. Whatever is derived from them follows."""
    differs_in: str | None = None
    """Draws another of the task's examples, which has another value in this column or concept."""
    same: Names = ()
    """The columns or concepts in which that partner agrees with the example."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        one_of({"set": self.set, "differs_in": self.differs_in}, "a counterfactual")
        if self.set and self.same:
            raise Invalid("`same` has no meaning beside `set`", "remove it")
        if self.differs_in in self.same:
            raise Invalid(f"`{self.differs_in}` cannot both differ and be the same", "remove one")
        return self

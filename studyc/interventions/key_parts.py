"""The mappings that `through` and `together` take."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from studyc.core.sites import PROJECTIONS, Extent, Site, part_of, sites_named
from studyc.spec.fields import FilePath, Invalid, Section, Several, SiteText, one_of, one_or_more


class FixedSubspace(Section):
    """Under `through`: one subspace, which is used at every site that the intervention changes."""

    probe: str | None = None
    """The probe whose subspace it is."""
    task: str | None = None
    """The task that the probe is fitted to. By default, the one that is intervened on."""
    layer: NonNegativeInt | None = None
    """The layer that it is fitted at. By default each of the probe's, and validation chooses."""
    file: FilePath | None = None
    """In place of a probe: a `.npy` or `.safetensors` file with a direction in each row."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        one_of({"probe": self.probe, "file": self.file}, "a subspace")
        if self.file and (idle := self.model_fields_set & {"task", "layer"}):
            raise Invalid(f"`{min(idle)}` has no meaning beside `file`", "remove it")
        return self


class Member(Section):
    """One of the sites that are changed `together`."""

    layer: NonNegativeInt | Literal[-1] | None = None
    """The block. The embeddings need none."""
    site: SiteText = "residual"
    """The site in it."""

    @model_validator(mode="after")
    def _has_a_layer(self) -> Self:
        if self.layer in (None, -1) and self.site != "embeddings":
            raise Invalid(f"`{self.site}` needs a `layer`, from 0", "write `{layer: 9, site: mlp}`")
        return self


Members = Annotated[Several[Member], Field(min_length=1)]


class Top(Section):
    """Under `together`: the best sites of another probe or intervention."""

    top: Annotated[Several[PositiveInt], Field(min_length=1, max_length=100), one_or_more(int)]
    """How many sites. Each number of a list is tried in turn."""
    of: str
    """The probe or intervention that ranks them, on examples outside the test part."""


def _members_or_top(value: Any) -> Any:
    """The form says which is meant, so that an error speaks of that one alone."""
    return TypeAdapter(Top if isinstance(value, dict) else Members).validate_python(value)


class AllBut(Section):
    """Under `together`: every site of `layers` and `sites`, but for some."""

    all_but: Annotated[Members | Top, BeforeValidator(_members_or_top)]
    """The sites that stay as they are: a list of `{layer, site}`, or `{top, of}`."""


def _any_together(value: Any) -> Any:
    if isinstance(value, bool):
        return value
    if isinstance(value, dict) and "all_but" in value:
        return AllBut.model_validate(value)
    return _members_or_top(value)


def _name_or_subspace(value: Any, info: ValidationInfo) -> Any:
    is_name = isinstance(value, str)
    return value if is_name else FixedSubspace.model_validate(value, context=info.context)


def _receivers(value: Any) -> Any:
    if value is None or value == "logits":
        return value
    if isinstance(value, str):
        raise Invalid(
            f"`{value}` is no receiver", "write `logits`, or `[{layer: 9, site: query:6}]`"
        )
    members = TypeAdapter(Members).validate_python(value)
    for member in (each for each in members if part_of(each.site) not in (*PROJECTIONS, "mlp")):
        hint = "name queries, keys, values or MLPs, such as `query:6`"
        raise Invalid(f"`{member.site}` reads no residual stream", hint)
    return members


Receivers = Annotated[Literal["logits"] | Members | None, BeforeValidator(_receivers)]
Together = Annotated[bool | Members | Top | AllBut, BeforeValidator(_any_together)]
Through = Annotated[str | FixedSubspace, BeforeValidator(_name_or_subspace)]


def sites_of(members: tuple[Member, ...], extents: Mapping[str, Extent]) -> tuple[Site, ...]:
    named = (sites_named([member.site], [member.layer or 0], extents) for member in members)
    return tuple(sorted({site for sites in named for site in sites}))

"""The probes and interventions of the study file."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveFloat,
    ValidationInfo,
    model_validator,
)

from studyc.spec.concept import BINS_HINT, Concept
from studyc.spec.fields import Invalid, Layers, Names, Section, Several, Sizes, one_of, one_or_more

Claim = Literal["decodability", "shape", "ownership", "causal_use"]
Setting = Literal["raw", "answer", "norm"]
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
Refusal: TypeAlias = tuple[str, str]
"""What a concept is, that a probe cannot take it; and a hint."""


def _diagnostics(value: Any) -> Any:
    if isinstance(value, bool):
        return get_args(Diagnostic) if value else ()
    return [value] if isinstance(value, str) else value


class _Probe(Section):
    type: str
    models: Names | None = None
    """The models to probe; all by default."""
    tasks: Names | None = None
    """The tasks to probe; all by default."""
    layers: Layers = None
    """Which of each model's `layers` to probe; all by default."""
    concepts: Names | None = None
    """Names of concepts, or `tag:NAME`. By default, all that this type of probe can take."""

    def among(self, layers: Sequence[int]) -> list[int]:
        wanted = set(self.layers or layers)
        return [layer for layer in layers if layer in wanted]


class CentroidProbe(_Probe):
    """The four claims, tested on the subspace that a concept's centroids span."""

    type: Literal["centroid"]
    """The kind of probe."""
    claims: Annotated[Several[Claim], Field(min_length=1), one_or_more(Claim)] | None = None
    """The claims to test, with those that they rest on. By default, all that can apply."""
    settings: Annotated[Several[Setting], Field(min_length=1), one_or_more(Setting)] = ("raw",)
    """`raw`; `answer` removes the answer token's unembedding; `norm` scales to length 1."""
    strict: bool = True
    """Also gives the strict verdicts, which leave the published ones as they are."""
    intervene_on: Names | None = None
    """Limits causal use, the costly claim, to these concepts or tags."""
    diagnostics: Annotated[
        Several[Diagnostic],
        BeforeValidator(_diagnostics, json_schema_input_type=bool | Diagnostic | list[Diagnostic]),
    ] = get_args(Diagnostic)
    """The checks that qualify verdicts and change none: `true`, `false`, or a list of them."""

    @property
    def tested(self) -> tuple[Claim, ...]:
        return self.claims or get_args(Claim)

    def refusal(self, concept: Concept) -> Refusal | None:
        if concept.roles:
            return "is structured", "a `linear` or `tpr` probe takes it"
        return ("is continuous", BINS_HINT) if concept.lacks_bins else None


class _TrainedProbe(_Probe):
    test_on: Names = ()
    """Other tasks on which to score it, by their concept of the same name."""
    bias: bool | None = None
    """Whether it has an intercept. By default only for a concept without `roles`."""
    standardize: bool | None = None
    """Whether loud coordinates are scaled down for training. By default, except in games."""
    control: bool = True
    """Also trains it on shuffled labels, which doubles the cost."""
    predictions: bool = False
    """Records its prediction for each held-out example."""

    @property
    def takes_bins(self) -> bool:
        """Whether it reads a continuous concept as its bins, and not as numbers."""
        return False


class LinearProbe(_TrainedProbe):
    """A classifier for each role, or a ridge regression of a continuous concept."""

    type: Literal["linear"]
    """The kind of probe."""
    fit: Literal["trained", "mean_difference"] = "trained"
    """`mean_difference` trains nothing, and predicts the value whose mean is nearest."""
    svd_ranks: Sizes = ()
    """Ranks at which its weights are also scored after a truncated SVD."""

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        idle = self.model_fields_set & {"bias", "standardize"}
        if self.fit == "mean_difference" and idle:
            raise Invalid(f"`{min(idle)}` has no meaning for a mean difference", "remove it")
        return self

    @property
    def takes_bins(self) -> bool:
        return self.fit == "mean_difference"

    def refusal(self, concept: Concept) -> Refusal | None:
        if self.takes_bins and concept.lacks_bins:
            return "is continuous", BINS_HINT
        return None


class TprProbe(_TrainedProbe):
    """A tensor-product probe of a structured concept. Lists of widths are swept as a grid."""

    type: Literal["tpr"]
    """The kind of probe."""
    role_dim: Sizes = ()
    """The width of a role's embedding. By default, the number of roles."""
    row_dim: Sizes = ()
    """With `column_dim`, makes the probe trilinear: the width of a row's embedding."""
    column_dim: Sizes = ()
    """The width of a column's embedding."""
    filler_dim: Sizes = ()
    """The width of a filler's embedding. By default, the number of fillers less one."""
    compare_to: str | None = None
    """A linear probe, whose directions are compared with this one's effective directions."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        widths = {"role_dim": self.role_dim or None, "row_dim": self.row_dim or None}
        one_of(widths, "a `tpr` probe", required=False)
        if bool(self.row_dim) != bool(self.column_dim):
            raise Invalid("`row_dim` and `column_dim` go together", "give both, or `role_dim`")
        return self

    @property
    def n_points(self) -> int:
        forms = len(self.role_dim) + len(self.row_dim) * len(self.column_dim)
        return max(1, forms) * max(1, len(self.filler_dim))

    def refusal(self, concept: Concept) -> Refusal | None:
        if not concept.roles:
            return "has no roles", "a `tpr` probe takes a concept such as `{roles: [a, b]}`"
        if self.row_dim and not concept.grid:
            return "is no grid", "write its `roles` as a list of rows, or use `role_dim`"
        return None


TrainedProbe: TypeAlias = LinearProbe | TprProbe
Probe: TypeAlias = CentroidProbe | TrainedProbe
PROBE_TYPES: dict[str, type[Probe]] = {
    "centroid": CentroidProbe,
    "linear": LinearProbe,
    "tpr": TprProbe,
}


class _Typed(BaseModel):
    type: Literal["centroid", "linear", "tpr"]


def _by_type(value: Any, info: ValidationInfo) -> Probe:
    """A tagged union would put the tag into each error's path, which names a place in the file."""
    kind = PROBE_TYPES[_Typed.model_validate(value).type]
    return kind.model_validate(value, context=info.context)


AnyProbe = Annotated[Probe, PlainValidator(_by_type, json_schema_input_type=Probe)]


class Intervention(Section):
    """Edits structured concepts through trained probes, and sees whether the model follows."""

    probes: Annotated[Names, Field(min_length=1)]
    """The `linear` and `tpr` probes to edit through, at every point of their sweeps."""
    layers: Layers = None
    """The layers that are edited together, each through its own probe; all by default."""
    roles_changed: Annotated[Sizes, Field(min_length=1)] = (1,)
    """How many roles an edit changes. A list is a sweep."""
    scales: Annotated[Several[PositiveFloat], Field(min_length=1), one_or_more(float)] = tuple(
        quarters / 4 for quarters in range(1, 11)
    )
    """The lengths of shift to try."""
    relative: bool = False
    """Counts `scales` in mean lengths of the layer's activations, which differ between models."""
    examples: Annotated[int, Field(ge=1, le=100_000)] = 1000
    """The most edits of test examples. As many of validation examples choose the fixed scale."""

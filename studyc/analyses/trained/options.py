"""The keys of linear and tensor-product probes."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    model_validator,
)

from studyc.core.pooling import Pooling
from studyc.data.targets import Structure
from studyc.spec.analyses import Probe, Refusal
from studyc.spec.concept import BINS_HINT, Concept
from studyc.spec.fields import Invalid, Names, Section, Several, Sizes, one_of, one_or_more
from studyc.spec.positions import is_each

from .methods.readout import Solver


class ControlTask(Section):
    """Labels that only memory can learn: each value of a column keeps one drawn at random."""

    by: str
    """The column, such as `word`."""


def _control(value: Any) -> ControlTask | bool:
    if isinstance(value, dict) and list(value) == ["by"] and isinstance(value["by"], str):
        return ControlTask(**value)
    if not isinstance(value, bool):
        raise Invalid("`control` is true, false or a control task", "write `{by: word}`, say")
    return value


class Window(Section):
    """Under `pool`: the highest mean score of some neighbouring tokens."""

    window: Annotated[int, Field(ge=1, le=4096)]
    """How many tokens."""


_Pool = Literal["mean", "max", "attention"] | Window


def _pool(value: Any) -> Any:
    if value in ("mean", "max", "attention"):
        return value
    if not isinstance(value, dict):
        raise Invalid(f"`{value}` is no pooling", "use `mean`, `max`, `attention` or `{window: 8}`")
    return Window.model_validate(value)


class TrainedKeys(Probe):
    holds_out = has_subspace = True

    test_on: Names = ()
    """Other tasks on which to score it, by their concept of the same name."""
    test_on_models: Names = ()
    """Other models on whose activations to score it: at the same site, on the same test part."""
    bias: bool | None = None
    """Whether it has an intercept. By default only for a concept without `roles`."""
    standardize: bool | None = None
    """Whether outlier dimensions are scaled down for training. By default, except in a stream."""
    control: Annotated[
        ControlTask | bool, PlainValidator(_control, json_schema_input_type=ControlTask | bool)
    ] = True
    """Also trains it on shuffled labels, or with `{by: COLUMN}` on a control task."""
    codelength: bool | None = None
    """Also gives the online code length, from ten more fits. By default only under `logistic`."""
    predictions: bool = False
    """Records its prediction for each held-out example at every site, and not only the chosen."""
    false_positive_rate: Annotated[float, Field(ge=1e-6, lt=1)] = 0.01
    """Of a concept with two values: the share of the first that its threshold may mistake."""

    def poolings(self, read_at: str) -> tuple[Pooling | None, ...]:
        """None stands for a position with one vector."""
        return (None,)

    def is_monitor(self, read_at: str) -> bool:
        """Whether its alarms are claims that get a verdict."""
        return is_each(read_at) or "false_positive_rate" in self.model_fields_set

    @property
    def takes_bins(self) -> bool:
        """Whether it reads a continuous concept as its bins, and not as numbers."""
        return False

    @property
    def solver(self) -> Solver:
        """Of a concept that has values. Numbers get a ridge regression."""
        return "descent"

    @property
    def control_by(self) -> str | None:
        return self.control.by if isinstance(self.control, ControlTask) else None

    @property
    def other_tasks(self) -> tuple[str, ...]:
        return self.test_on

    def sweep(self, structure: Structure) -> list[dict[str, int]]:
        """The widths at each point, by the names of their columns."""
        return [{}]


class LinearKeys(TrainedKeys):
    role_code = "separate"
    reads_each_token = True

    type: Literal["linear"]
    """The kind of probe."""
    fit: Literal["trained", "logistic", "mean_difference"] = "trained"
    """`trained` descends; `logistic` is convex; `mean_difference` takes the nearest mean."""
    svd_ranks: Sizes = ()
    """Ranks at which a classifier is also scored after a truncated SVD. A regression has none."""
    pool: Annotated[
        Several[Annotated[_Pool, BeforeValidator(_pool)]],
        Field(min_length=1, max_length=100),
        one_or_more(_Pool),
    ] = ("mean",)
    """Under `read_at: each`, how tokens' scores become the example's. A list tries each way."""

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        idle = self.model_fields_set & {"bias", "standardize", "codelength"}
        if self.fit == "mean_difference" and idle:
            raise Invalid(f"`{min(idle)}` has no meaning for a mean difference", "remove it")
        if self.selects_tokens:
            unfit: dict[str, Any] = {"fit": self.fit != "trained", "control": self.control_by}
            unfit |= {"svd_ranks": self.svd_ranks, "codelength": self.codelength}
            for key in filter(unfit.get, unfit):
                raise Invalid(f"this `{key}` goes only with `pool: mean`", "remove it")
        return self

    @property
    def selects_tokens(self) -> bool:
        """Whether any of its poolings weighs some tokens more than others."""
        return self.pool != ("mean",)

    @property
    def n_variants(self) -> int:
        return len(self.pool)

    def poolings(self, read_at: str) -> tuple[Pooling | None, ...]:
        ways = (
            Pooling(p) if isinstance(p, str) else Pooling("window", p.window) for p in self.pool
        )
        return tuple(ways) if is_each(read_at) else (None,)

    @property
    def takes_bins(self) -> bool:
        return self.fit == "mean_difference"

    @property
    def solver(self) -> Solver:
        return "descent" if self.fit == "trained" else self.fit

    def refusal(self, concept: Concept) -> Refusal | None:
        if self.takes_bins and concept.lacks_bins:
            return "is continuous", BINS_HINT
        return None


class MlpKeys(TrainedKeys):
    has_subspace = False

    type: Literal["mlp"]
    """The kind of probe."""
    hidden: Annotated[int, Field(ge=1, le=16_384)] = 256
    """The rectified units of that layer."""

    @property
    def takes_bins(self) -> bool:
        return True

    @property
    def solver(self) -> Solver:
        return "mlp"

    def refusal(self, concept: Concept) -> Refusal | None:
        return ("is continuous", BINS_HINT) if concept.lacks_bins else None


class TprKeys(TrainedKeys):
    role_code = "bound"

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
    def n_variants(self) -> int:
        forms = len(self.role_dim) + len(self.row_dim) * len(self.column_dim)
        return max(1, forms) * max(1, len(self.filler_dim))

    def refusal(self, concept: Concept) -> Refusal | None:
        if not concept.roles:
            return "has no roles", "a `tpr` probe takes a concept such as `{roles: [a, b]}`"
        if self.row_dim and not concept.grid:
            return "is no grid", "write its `roles` as a list of rows, or use `role_dim`"
        return None

    def sweep(self, structure: Structure) -> list[dict[str, int]]:
        axes = {"role_dim": self.role_dim or (len(structure.roles),)}
        if self.row_dim:
            axes = {"row_dim": self.row_dim, "column_dim": self.column_dim}
        axes["filler_dim"] = self.filler_dim or (max(1, len(structure.fillers) - 1),)
        return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]

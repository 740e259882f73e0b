"""The keys of a centroid probe."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BeforeValidator,
    Field,
)

from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Fit, Planner, ReadPoint
from studyc.spec.analyses import Probe
from studyc.spec.diagnostics import Findings
from studyc.spec.fields import Names, Setting, Several, one_or_more
from studyc.spec.study import Study

from . import checks, planning

Claim = Literal["decodability", "shape", "ownership", "causal_use"]
DiagnosticName = Literal[
    "lda",
    "marchenko_pastur",
    "superposition",
    "distances",
    "periodicity",
    "mahalanobis",
    "norms",
    "floors",
]


def _diagnostics(value: Any) -> Any:
    if isinstance(value, bool):
        return get_args(DiagnosticName) if value else ()
    return [value] if isinstance(value, str) else value


class CentroidProbe(Probe):
    """The four claims, tested on the subspace that a concept's centroids span."""

    has_subspace = True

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
        Several[DiagnosticName],
        BeforeValidator(
            _diagnostics, json_schema_input_type=bool | DiagnosticName | list[DiagnosticName]
        ),
    ] = get_args(DiagnosticName)
    """The checks that qualify verdicts and change none: `true`, `false`, or a list of them."""

    @property
    def tested(self) -> tuple[Claim, ...]:
        return self.claims or get_args(Claim)

    @property
    def n_variants(self) -> int:
        return len(self.settings)

    def check_keys(self, name: str, study: Study, findings: Findings) -> None:
        checks.check_keys(self, ("probes", name), study, findings)

    def check_examples(self, name: str, checked: CheckedStudy) -> None:
        checks.check_examples(self, ("probes", name), checked)

    def check_model(self, name: str, model: str, found: Checkpoint, checked: CheckedStudy) -> None:
        if "answer" in self.settings and found.is_encoder and self.sites_in(checked.study, model):
            message = f"`{model}` is an encoder, whose answer has no one direction in a layer"
            checked.file.findings.error(("probes", name, "settings"), message, "remove `answer`")

    def plan(self, name: str, planner: Planner) -> None:
        planning.plan_probe(name, self, planner)

    def fits(self, name: str, planner: Planner, point: ReadPoint, concept: str) -> Iterator[Fit]:
        yield planning.fit_of(planner, point, concept)

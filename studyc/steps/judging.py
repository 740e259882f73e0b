"""Turns an analysis's evidence into its rows of `findings`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

from studyc.core.steps import USUAL_LABELS, Artifact, Context, Inputs, Row, Step
from studyc.stats.comparisons import is_in_nats
from studyc.stats.effects import rounding_of
from studyc.stats.verdicts import Evidence, Judgement, judge_claims

SUBJECT = ("model", "task", "concept", "prompt", "read_at", "setting", "through", "pool")
_OF_A_CLAIM = ("test_task", "qualifier")
PLACE = ("layer", "site", "position", "widths", "scale", "source_layer")
_EVIDENCE, _SITES = "_evidence", "_significant"
ASKED = "_asked_evidence"
"""In a variant, a table of evidence at the study's own places, where a step would list none."""


class SignificantSite(NamedTuple):
    """One of the sites of a sweep, or of the edges of a circuit."""

    labels: Mapping[str, Any]
    estimate: float
    is_shown: bool = True
    """Whether the study reports it. If not, it only shows that another's site survives here."""
    orientation: int = 1
    """Times the estimate, it gives a sign that a change of the measure leaves alone."""


def evidence_table(evidence: Iterable[Evidence], table: str = _EVIDENCE) -> dict[str, list[Row]]:
    """For the `tables` of a step that the plan has named in `Planner.judge`."""
    return {table: [each.as_row() for each in evidence]}


def sites_table(claim: str, sites: Iterable[SignificantSite]) -> dict[str, list[Row]]:
    """For the same step, so that variants can say which of these survive them."""
    return {_SITES: [{"claim": claim, "site": list(site)} for site in sites]}


def evidence_in(artifact: Artifact) -> list[Evidence]:
    return list(map(Evidence.of_row, artifact.tables.get(_EVIDENCE, ())))


class EvidenceSource(Inputs):
    step: Step
    labels: Mapping[str, Any]


class AnalysisClaims(Inputs):
    """All the evidence of one analysis."""

    analysis: str
    type: str
    sources: tuple[EvidenceSource, ...]
    dtypes: Mapping[str, str]
    """Of the models that ran in a half precision."""

    def by_subject(
        self, context: Context, table: str = _EVIDENCE
    ) -> list[dict[str, list[Evidence]]]:
        """For each subject, such as a concept in one model: each finding's places, by its id."""
        subjects: dict[tuple[Any, ...], dict[str, list[Evidence]]] = {}
        for source in self.sources:
            artifact = context.read(source.step)
            # Two perfect scores on different examples have the same evidence, but other arrays.
            origin = {"digest": context.digest(source.step)} if artifact.arrays else {}
            for evidence in map(Evidence.of_row, artifact.tables.get(table, ())):
                labels = {**source.labels, **evidence.labels, **origin}
                claims = subjects.setdefault(tuple(map(labels.get, SUBJECT)), defaultdict(list))
                labelled = self._with_rounding(replace(evidence, labels=labels))
                claims[self.id_of(evidence.claim, labels)].append(labelled)
        return list(subjects.values())

    def significant_sites(self, context: Context) -> dict[str, list[SignificantSite]]:
        """By the id of the finding that their sweep makes."""
        sites = defaultdict(list)
        for source in self.sources:
            for row in context.read(source.step).tables.get(_SITES, ()):
                site = SignificantSite(*row["site"])
                sites[self.id_of(row["claim"], {**source.labels, **site.labels})].append(site)
        return sites

    def _with_rounding(self, evidence: Evidence) -> Evidence:
        if not is_in_nats(evidence.measure) or evidence.estimate is None:
            return evidence
        dtype = self.dtypes.get(evidence.labels.get("model", ""), "float32")
        if abs(evidence.estimate.value) > rounding_of(str(evidence.measure), dtype):
            return evidence
        return replace(evidence, doubt=evidence.doubt or f"it is within the rounding of {dtype}")

    def row_of(self, judgement: Judgement) -> Row:
        evidence = judgement.evidence
        labels = judgement.evidence.labels
        baseline = evidence.baseline
        row = {key: labels.get(key) for key in (*SUBJECT, *_OF_A_CLAIM, *PLACE)}
        row |= dict(zip(("estimate", "low", "high"), evidence.estimate or (), strict=False))
        return row | {
            "finding": self.id_of(evidence.claim, labels),
            "analysis": self.analysis,
            "type": self.type,
            "claim": evidence.claim,
            "verdict": judgement.verdict,
            "measure": evidence.measure,
            "baseline": baseline and baseline.value,
            "baseline_name": baseline and baseline.name,
            "position": labels.get("position") or labels.get("read_at"),
            "n_tried": judgement.n_tried,
            "n_units": evidence.n_units,
            "caution": "; ".join(dict.fromkeys(evidence.cautions)) or None,
            "reason": judgement.reason,
            "best_cell": labels.get("cell"),
        }

    def id_of(self, claim: str, labels: Mapping[str, Any]) -> str:
        names = [self.analysis, *filter(None, map(labels.get, SUBJECT[:3])), claim]
        names += [
            f"{key}={labels[key]}"
            for key in (*SUBJECT[3:], *_OF_A_CLAIM)
            if labels.get(key) not in (None, *USUAL_LABELS.get(key, ()))
        ]
        return "/".join(name.replace("%", "%25").replace("/", "%2F") for name in names)


class Judge(Step):
    kind = "findings"

    claims: AnalysisClaims

    def without(self, missing: Set[Step]) -> Step | None:
        sources = tuple(source for source in self.claims.sources if source.step not in missing)
        return replace(self, claims=replace(self.claims, sources=sources)) if sources else None

    def compute(self, context: Context) -> Artifact:
        judged = (judge_claims(claims.values()) for claims in self.claims.by_subject(context))
        rows = [self.claims.row_of(judgement) for subject in judged for judgement in subject]
        return Artifact(tables={"findings": rows})

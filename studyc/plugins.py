"""What a plugin builds on. These names stay here when the modules behind them move."""

from studyc.core.registry import Plugin
from studyc.core.steps import Artifact, Context, Cost, ModelStep, Step
from studyc.interventions.operators import HookPoint, Operator
from studyc.interventions.replacing import SiteIntervention
from studyc.models.adapters import ModelAdapter
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner
from studyc.reporting.findings import Finding, Picture, Wording
from studyc.spec.analyses import Intervention, Probe
from studyc.spec.examples import ExampleSource
from studyc.spec.limits import Limit
from studyc.spec.thresholds import Thresholds
from studyc.spec.variants import Variant
from studyc.stats.comparisons import Comparison, compare_fixed, compare_paired, compare_random
from studyc.stats.intervals import Estimate, mean_of, share_of
from studyc.stats.verdicts import Evidence
from studyc.steps.editors import Fitted
from studyc.steps.judging import evidence_table
from studyc.steps.views import CellData

__all__ = [
    "Artifact",
    "CellData",
    "CheckedStudy",
    "Comparison",
    "Context",
    "Cost",
    "Estimate",
    "Evidence",
    "ExampleSource",
    "Finding",
    "Fitted",
    "HookPoint",
    "Intervention",
    "Limit",
    "ModelAdapter",
    "ModelStep",
    "Operator",
    "Picture",
    "Planner",
    "Plugin",
    "Probe",
    "SiteIntervention",
    "Step",
    "Thresholds",
    "Variant",
    "Wording",
    "compare_fixed",
    "compare_paired",
    "compare_random",
    "evidence_table",
    "mean_of",
    "share_of",
]

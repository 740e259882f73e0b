"""What a plugin builds on. These names stay here when the modules behind them move."""

from studyc.core.registry import Plugin
from studyc.core.steps import Artifact, Context, Cost, ModelStep, Step
from studyc.models.adapters import ModelAdapter
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner
from studyc.reporting.findings import Finding
from studyc.spec.analyses import Intervention, Probe
from studyc.spec.examples import ExampleSource
from studyc.spec.limits import Limit
from studyc.spec.thresholds import Thresholds
from studyc.steps.editors import Fitted
from studyc.steps.views import CellData

__all__ = [
    "Artifact",
    "CellData",
    "CheckedStudy",
    "Context",
    "Cost",
    "ExampleSource",
    "Finding",
    "Fitted",
    "Intervention",
    "Limit",
    "ModelAdapter",
    "ModelStep",
    "Planner",
    "Plugin",
    "Probe",
    "Step",
    "Thresholds",
]

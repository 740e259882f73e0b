"""What a plugin builds on. These names stay here when the modules behind them move."""

from studyc.core.registry import Plugin
from studyc.core.steps import Artifact, Context, Cost, Step
from studyc.planning.checking import CheckedStudy
from studyc.planning.planner import Planner
from studyc.spec.analyses import Intervention, Probe
from studyc.steps.views import CellData

__all__ = [
    "Artifact",
    "CellData",
    "CheckedStudy",
    "Context",
    "Cost",
    "Intervention",
    "Planner",
    "Plugin",
    "Probe",
    "Step",
]

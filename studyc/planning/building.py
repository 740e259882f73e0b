"""Builds the plan of a whole study."""

import json

import numpy as np

from studyc.models.checkpoints import Weights
from studyc.planning.centroid import plan_centroid_probe
from studyc.planning.checking import CheckedStudy
from studyc.planning.plan import Draft, Plan
from studyc.planning.sources import Sources
from studyc.planning.subjects import Subject
from studyc.steps.base import Row
from studyc.tasks.concepts import EMPTY


def build_plan(checked: CheckedStudy, subjects: list[Subject]) -> Plan:
    draft = Draft()
    sources = Sources(checked, subjects, draft)
    for name, probe in checked.study.probes.items():
        plan_centroid_probe(name, probe, sources)
    draft.tables["models"] = [_model_row(subject) for subject in subjects]
    draft.tables["concepts"] = [
        row for task in checked.datasets for row in _concept_rows(checked, task)
    ]
    draft.tables["thresholds"] = [
        {"task": task, "threshold": name, "value": json.dumps(value)}
        for task in checked.datasets
        for name, value in checked.study.thresholds_of(task)
    ]
    return draft.freeze()


def _model_row(subject: Subject) -> Row:
    origin, row = subject.origin, {"model": subject.label, "layers": list(subject.layers)}
    if not isinstance(origin, Weights):
        return row | {
            "source": origin.path.name,
            "revision": origin.revision,
            "width": origin.width,
        }
    checkpoint = origin.checkpoint
    return row | {
        "source": checkpoint.source,
        "revision": checkpoint.revision,
        "dtype": origin.dtype,
        "n_layers": checkpoint.n_layers,
        "width": checkpoint.width,
    }


def _concept_rows(checked: CheckedStudy, task: str) -> list[Row]:
    concepts = checked.study.tasks[task].concepts
    return [
        {
            "task": task,
            "concept": name,
            "definition": ", ".join(concepts[name].joint or [concepts[name].value or name]),
            "kind": "joint" if concepts[name].joint else concepts[name].kind,
            "related": list(concepts[name].related),
            "tags": list(concepts[name].tags),
            "ordered": coding.positions is not None,
            "n_values": len(np.setdiff1d(coding.codes, [EMPTY])),
            "n_empty": int(np.count_nonzero(coding.codes == EMPTY)),
        }
        for name, coding in checked.datasets[task].concepts.items()
    ]

"""Builds the plan of a whole study."""

import json
from collections.abc import Iterator

import numpy as np

from studyc.models.checkpoints import Weights
from studyc.planning.centroid import plan_centroid_probe
from studyc.planning.checking import CheckedStudy
from studyc.planning.feeds import Feeds
from studyc.planning.interventions import plan_intervention
from studyc.planning.plan import Draft, Plan
from studyc.planning.sources import Sources
from studyc.planning.subjects import Subject
from studyc.planning.trained import plan_trained_probe
from studyc.spec.probes import CentroidProbe
from studyc.steps.base import Row
from studyc.steps.synthetic import RandomCode
from studyc.tasks.targets import BOARD_STRUCTURE


def build_plan(checked: CheckedStudy, subjects: list[Subject]) -> Plan:
    draft = Draft()
    sources = Sources(checked, subjects, draft)
    feeds = Feeds(sources)
    for name, probe in checked.study.probes.items():
        if isinstance(probe, CentroidProbe):
            plan_centroid_probe(name, probe, sources)
        else:
            plan_trained_probe(name, probe, feeds)
    for name, intervention in checked.study.interventions.items():
        plan_intervention(name, intervention, feeds)
    draft.tables["models"] = [_model_row(subject) for subject in subjects]
    draft.tables["concepts"] = [
        row for task in checked.study.tasks for row in _concept_rows(checked, task)
    ]
    draft.tables["thresholds"] = [
        {"task": task, "threshold": name, "value": json.dumps(value)}
        for task in checked.study.tasks
        for name, value in checked.study.thresholds_of(task)
    ]
    return draft.freeze()


def _model_row(subject: Subject) -> Row:
    origin, row = subject.origin, {"model": subject.label, "layers": list(subject.layers)}
    if isinstance(origin, RandomCode):
        return row | {
            "source": "random coding",
            "revision": f"seed {origin.seed}",
            "width": origin.width,
        }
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


def _concept_rows(checked: CheckedStudy, task: str) -> Iterator[Row]:
    dataset = checked.datasets.get(task)
    for name, concept in checked.study.tasks[task].concepts.items():
        parts = concept.role_names or concept.joint or [concept.value or name]
        row: Row = {
            "task": task,
            "concept": name,
            "definition": ", ".join(parts),
            "kind": "structured" if concept.roles else "joint" if concept.joint else concept.kind,
            "related": list(concept.related),
            "tags": list(concept.tags),
        }
        if dataset is None:
            yield row | {"n_values": len(BOARD_STRUCTURE.fillers), "n_empty": 0}
            continue
        target, coding = dataset.target(name, binned=True), dataset.concepts.get(name)
        yield row | {
            "unit": dataset.units[name].column,
            "n_units": dataset.units[name].count,
            "ordered": None if coding is None else coding.positions is not None,
            "n_values": len(np.unique(target.values[target.present])),
            "n_empty": int(np.count_nonzero(~target.present)),
        }

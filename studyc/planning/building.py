"""Builds the plan of a whole study."""

import json
from collections.abc import Iterator

import numpy as np

from studyc.core.plan import Plan
from studyc.core.registry import plugins
from studyc.core.steps import Row
from studyc.data.prompts import answer_as_text
from studyc.models.checkpoints import Weights
from studyc.planning.checking import CheckedStudy
from studyc.planning.models import ResolvedModel
from studyc.planning.planner import Planner
from studyc.spec.analyses import Analysis, Probe
from studyc.spec.thresholds import Thresholds
from studyc.steps.example_tokens import ListTokens
from studyc.steps.judging import AnalysisClaims, Judge
from studyc.steps.selection import Keep
from studyc.steps.synthetic import RandomCode


def build_plan(checked: CheckedStudy, models: list[ResolvedModel]) -> Plan:
    planner = Planner(checked, models)
    plan_analyses(planner)
    for compare in filter(None, (plugin.comparisons for plugin in plugins())):
        compare(planner)
    if not checked.study.analyses:  # then it asks only how well the models answer
        for model in (model for model in models if isinstance(model.origin, Weights)):
            for task in (t for t in checked.study.tasks_of(model.name) if t in checked.datasets):
                for point in planner.points(model.name, task, each=True):
                    planner.keep(point)
    _plan_example_tokens(planner)
    draft = planner.draft
    draft.tables["models"] = [_model_row(model) for model in models]
    draft.tables["concepts"] = [
        row for task in checked.study.tasks for row in _concept_rows(checked, task)
    ]
    draft.tables["counterfactuals"] = list(_counterfactual_rows(checked))
    draft.tables["thresholds"] = [
        {"task": task, "threshold": name, "value": json.dumps(value)}
        for task in checked.study.tasks
        for name, value in checked.study.thresholds_of(task, Thresholds)
    ]
    return draft.freeze()


def plan_analyses(planner: Planner) -> None:
    for name, analysis in planner.study.analyses:
        analysis.plan(name, planner)
        _plan_findings(name, analysis, planner)


def _plan_findings(name: str, analysis: Analysis, planner: Planner) -> None:
    sources = tuple(planner.evidence)
    planner.evidence = []
    planner.evidence_of[name] = sources
    if sources:
        about = {"probe" if isinstance(analysis, Probe) else "intervention": name}
        dtypes = {
            model.label: model.origin.dtype
            for model in planner.models
            if isinstance(model.origin, Weights) and model.origin.dtype != "float32"
        }
        fields = {"claims": AnalysisClaims(name, analysis.type, sources, dtypes)}
        planner.draft.share(Judge, about, fields.copy)


def _plan_example_tokens(planner: Planner) -> None:
    """Of each prompt whose examples the results list."""
    listed = [step.about for step in planner.draft.steps.values() if isinstance(step, Keep)]
    models = {model.label: model for model in planner.models}
    for about in listed:
        model = models[str(about["model"])]
        if not isinstance(model.origin, Weights):
            continue
        points = planner.points(model.name, str(about["task"]), each=True)
        read = [point for point in points if point.prompt_labels == about]
        tokens = planner.tokens(read[0])
        read = [
            point
            for point in read
            if not planner.study.tasks[point.task].is_in_output(point.read_at)
        ]
        fields = {
            "checkpoint": model.origin.checkpoint,
            "tokens": tokens,
            "positions": {point.read_at: planner.position(point).as_read() for point in read},
            "rows": tuple(tokens.rows),
            "size": tokens.size,
        }
        planner.draft.share(ListTokens, about, fields.copy)


def _model_row(model: ResolvedModel) -> Row:
    origin = model.origin
    untrained = isinstance(origin, Weights) and origin.drawn_from is not None
    row = {"model": model.label, "layers": list(model.layers), "untrained": untrained}
    if isinstance(origin, RandomCode):
        return row | {
            "source": "random coding",
            "revision": f"seed {origin.seed}",
            "width": origin.width,
        }
    if not isinstance(origin, Weights):
        return row | {
            "source": ", ".join(file.path.name for file in model.files.values()),
            "revision": ", ".join(file.revision for file in model.files.values()),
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


def _counterfactual_rows(checked: CheckedStudy) -> Iterator[Row]:
    for task, name, pair in checked.pairs:
        dataset = checked.datasets[task]
        other = dataset.counterfactuals[name]
        row: Row = {"task": task, "counterfactual": name, "n_pairs": int(other.present.sum())}
        for prefix, (text, answer) in zip(("", "counterfactual_"), pair, strict=True):
            row |= {f"{prefix}text": text, f"{prefix}answer": answer and answer_as_text(answer)}
        yield row | {"n_same_answer": other.count_same(dataset.answers)}


def _concept_rows(checked: CheckedStudy, task: str) -> Iterator[Row]:
    dataset = checked.datasets.get(task)
    for name, concept in checked.study.tasks[task].concepts.items():
        parts = concept.role_names or concept.joint or [concept.value or name]
        forms = {"structured": concept.roles, "joint": concept.joint, "vector": concept.vector}
        row: Row = {
            "task": task,
            "concept": name,
            "definition": ", ".join(parts),
            "kind": next((kind for kind, has in forms.items() if has), concept.kind),
            "related": list(concept.related),
            "tags": list(concept.tags),
        }
        if dataset is None:
            yield row | {"n_values": len(checked.streams[task].structure.fillers), "n_empty": 0}
            continue
        target = dataset.target(name, binned=True)
        coding = dataset.concepts.get(name)
        row |= {
            "unit": dataset.units[name].column,
            "n_units": dataset.units[name].count,
            "ordered": None if coding is None else coding.positions is not None,
        }
        if name not in dataset.outcomes:  # whose values depend on the model
            row["n_values"] = len(np.unique(target.values[target.present]))
            row["n_empty"] = int(np.count_nonzero(~target.present))
        yield row

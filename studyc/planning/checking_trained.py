"""What the examples say, before any run, against a split, a transfer or an edit."""

import numpy as np

from studyc.errors import listing
from studyc.methods.cells import first_conflict
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.probes import CentroidProbe
from studyc.spec.study import Study
from studyc.steps.selection import number_distinct
from studyc.tasks.dataset import Dataset
from studyc.tasks.grouping import Grouping
from studyc.tasks.splits import part_sizes
from studyc.tasks.targets import Structure

_FEW_GROUPS = 5


def check_trained_probes(study: Study, datasets: dict[str, Dataset], findings: Findings) -> None:
    for name, probe in study.probes.items():
        if isinstance(probe, CentroidProbe):
            continue
        for task in {task for _, task in study.pairs_of(probe)} & set(datasets):
            for concept in study.concepts_of(probe, task):
                _check_split(study, task, concept, datasets[task], findings)
                own = datasets[task].target(concept, binned=probe.takes_bins).structure
                for index, other in enumerate(probe.test_on):
                    if other != task and concept in datasets[other].targets:
                        tested = datasets[other].target(concept, binned=probe.takes_bins).structure
                        subject = f"`{concept}` in `{other}`", f"`{task}`"
                        _check_transfer(
                            own, tested, subject, ("probes", name, "test_on", index), findings
                        )
    for name, intervention in study.interventions.items():
        for index, key in enumerate(intervention.probes):
            for _, task, concept in study.edited_by(study.probes[key]):
                if task in datasets:
                    _check_edit(
                        datasets[task], concept, ("interventions", name, "probes", index), findings
                    )


def _check_split(
    study: Study, task: str, concept: str, dataset: Dataset, findings: Findings
) -> None:
    own = dataset.grouping_of(concept, study.tasks[task])
    if isinstance(own, str):
        findings.warn(
            ("tasks", task, "concepts", concept),
            f"a probe can read {study.naming(task, concept)} by rote: {own}",
            "split by that column, or state `unit: none` if its rows are independent",
        )
    grouping = own if isinstance(own, Grouping) else dataset.grouping
    split, groups = study.tasks[task].split, int(grouping.groups.max()) + 1
    sizes = part_sizes(groups, split.validation, split.test)
    noun = "examples" if grouping.column is None else f"values of `{grouping.column}`"
    if sizes["train"] < 1:
        message = f"`validation` and `test` leave none of the {groups:,} {noun} to train on"
        findings.error(
            ("tasks", task, "split"), message, "add some, or hold out fewer", at_key=True
        )
    elif min(sizes["validation"], sizes["test"]) < _FEW_GROUPS:
        message = (
            f"of the {groups:,} {noun}, validation gets {sizes['validation']:,} and the test "
            f"{sizes['test']:,}: scores, and the layer chosen, depend on which"
        )
        findings.warn(("tasks", task, "split"), message, "add some, or compare a few `seed`s")


def _check_transfer(
    own: Structure, tested: Structure, names: tuple[str, str], at: KeyPath, findings: Findings
) -> None:
    new = [
        f"`{f}`"
        for f, m in zip(tested.fillers, tested.meanings, strict=True)
        if m not in own.meanings
    ]
    if len(own.roles) != len(tested.roles) or bool(own.fillers) != bool(tested.fillers):
        message = f"{names[0]} has other roles, or another `kind`, than in {names[1]}"
        findings.error(at, message, "define it alike in both")
    elif set(own.roles) == set(tested.roles) and own.roles != tested.roles:
        findings.error(at, f"{names[0]} has its roles in another order than in {names[1]}")
    elif new:
        message = f"{names[0]} has values that {names[1]} lacks: {listing(new)}"
        if len(new) == len(tested.fillers):
            findings.error(at, message, "spell the values alike; state `bins` as edges")
        else:
            findings.warn(at, message, "they count as errors")


def _check_edit(dataset: Dataset, concept: str, at: KeyPath, findings: Findings) -> None:
    """An edited example has an answer only if the fillers, with what is held, settle it."""
    target = dataset.targets[concept]
    described = np.column_stack([target.values, dataset.held[concept]])
    kinds = np.where(
        target.present, np.unique(described, axis=0, return_inverse=True)[1].ravel(), -1
    )
    answers = number_distinct(dataset.answers or ())
    if clash := first_conflict(answers, kinds):
        first, second = map(dataset.table.describe, clash)
        message = (
            f"an edit of `{concept}` has no one answer: {first} and {second} have the same fillers"
        )
        findings.error(at, message, "add roles until they settle the answer")

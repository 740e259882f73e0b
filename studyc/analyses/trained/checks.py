"""What `check` says against a trained probe's split, or its transfer to another task."""

from itertools import product
from typing import Any

import numpy as np

from studyc.core.arrays import Ints
from studyc.data.dataset import Dataset
from studyc.data.grouping import Grouping
from studyc.data.splits import PARTS, part_sizes
from studyc.data.targets import Structure
from studyc.errors import listing, suggest
from studyc.planning.checking import CheckedStudy
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.positions import is_each
from studyc.spec.references import check_known
from studyc.spec.study import Study, counterpart
from studyc.stats.alarms import held_out_needed, units_needed

from .options import LinearKeys, TrainedKeys

_FEW_GROUPS = 5


def check_keys(probe: TrainedKeys, at: KeyPath, study: Study, findings: Findings) -> None:
    tasks = findings.names_under(("tasks",))
    if check_known(probe.test_on, tasks, "task", (*at, "test_on"), findings):
        for index, other in enumerate(probe.test_on):
            if other in study.tasks and not findings.is_damaged(("tasks",)):
                _check_transfer(study, probe, other, (*at, "test_on", index), findings)
    check_known(
        probe.test_on_models,
        findings.names_under(("models",)),
        "model",
        (*at, "test_on_models"),
        findings,
    )
    if not findings.is_damaged(("tasks",)):
        _check_pool(probe, at, study, findings)
        _check_other_models(probe, (*at, "test_on_models"), study, findings)
    needs = {
        "fit": probe.solver == "logistic",
        "control": probe.control_by,
        "codelength": probe.codelength,
    }
    for _, task in study.pairs_of(probe):
        if source := study.tasks[task].examples.stream:
            for key in filter(needs.get, needs):
                message = f"this `{key}` needs all examples at once, and {source.noun} are too many"
                findings.error((*at, key), message, "remove it, or name other `tasks`")
    for _, task in study.pairs_of(probe) if probe.predictions else ():
        if source := study.tasks[task].examples.stream:
            message = f"{source.noun} have too many positions to list"
            findings.error((*at, "predictions"), message, "`role_scores` has each role's accuracy")


def _check_other_models(probe: TrainedKeys, at: KeyPath, study: Study, findings: Findings) -> None:
    others = [name for name in probe.test_on_models if name in study.models]
    for other, (_, name) in product(others, study.pairs_of(probe)):
        task = study.tasks[name]
        if name not in study.tasks_of(other):
            findings.error(at, f"`{other}` does not run `{name}`", "add it to that model's `tasks`")
        elif task.examples.stream or any(map(is_each, task.read_at)):
            message = (
                f"`{name}` is read at every token, and only one vector can be tested elsewhere"
            )
            findings.error(at, message, "keep it out with `tasks`")


def check_examples(probe: TrainedKeys, at: KeyPath, checked: CheckedStudy) -> None:
    study = checked.study
    datasets = checked.datasets
    findings = checked.file.findings
    has_two_values = False
    for task in {task for _, task in study.pairs_of(probe)} & set(datasets):
        columns = datasets[task].columns
        by = probe.control_by
        if by is not None and study.concepts_of(probe, task) and not columns.has(by):
            hint = suggest(by, [*columns.source, *datasets[task].defined], "columns")
            findings.error((*at, "control"), f"`{task}` has no column `{by}`", hint)
        for concept in study.concepts_of(probe, task):
            _check_classes(study, task, concept, datasets[task], probe.takes_bins, findings)
            _check_split(study, task, concept, datasets[task], findings)
            target_structure = datasets[task].target(concept, binned=probe.takes_bins).structure
            if (
                isinstance(probe, LinearKeys)
                and probe.selects_tokens
                and not target_structure.is_binary
            ):
                subject = study.naming(task, concept)
                message = f"only `mean` can pool {subject}, since it has not just two values"
                if any(map(is_each, study.tasks[task].read_at)):
                    findings.error((*at, "pool"), message, "name other `concepts`")
            has_two_values |= target_structure.is_binary
            if target_structure.is_binary and any(map(probe.is_monitor, study.tasks[task].read_at)):
                _check_negatives(probe, at, task, concept, checked)
            for index, other in enumerate(probe.test_on):
                if other != task and concept in datasets[other].targets:
                    tested = datasets[other].target(concept, binned=probe.takes_bins).structure
                    names = f"`{concept}` in `{other}`", f"`{task}`"
                    _check_values(
                        target_structure, tested, names, (*at, "test_on", index), findings
                    )
    if "false_positive_rate" in probe.model_fields_set and not has_two_values:
        message = "no concept of this probe has just two values, and so none has a threshold"
        findings.error((*at, "false_positive_rate"), message, "remove it")


def _check_pool(probe: TrainedKeys, at: KeyPath, study: Study, findings: Findings) -> None:
    read_at = [each for _, task in study.pairs_of(probe) for each in study.tasks[task].read_at]
    if read_at and "pool" in probe.model_fields_set and not any(map(is_each, read_at)):
        message = "there is nothing to pool, since no task of this probe is read at each token"
        findings.error((*at, "pool"), message, "give the task `read_at: each`")
    for _, task in study.pairs_of(probe) if "false_positive_rate" in probe.model_fields_set else ():
        if source := study.tasks[task].examples.stream:
            message = f"a probe of {source.noun} has no threshold"
            findings.error((*at, "false_positive_rate"), message, "remove it")


def _check_negatives(
    probe: TrainedKeys, at: KeyPath, task: str, concept: str, checked: CheckedStudy
) -> None:
    """Before the split is drawn, their number in the test is known only roughly."""
    dataset = checked.datasets[task]
    target = dataset.target(concept, binned=probe.takes_bins)
    split = checked.study.tasks[task].split
    concept_grouping = dataset.grouping_of(concept, checked.study.tasks[task])
    grouping = concept_grouping if isinstance(concept_grouping, Grouping) else dataset.grouping
    is_negative = target.present & (target.values[:, 0] == 0)
    if grouping.given is None:
        n_groups = int(grouping.groups.max()) + 1
        share = part_sizes(n_groups, split.validation, split.test)["test"] / n_groups
    else:
        share = 1
        is_negative &= grouping.given == PARTS.index("test")
    count = round(share * len(np.unique(dataset.units[concept].codes[is_negative])))
    rate = probe.false_positive_rate
    if count < held_out_needed(rate) and concept not in dataset.outcomes:
        checked.file.findings.warn(
            at,
            f"a false-positive rate of {100 * rate:g}% needs {held_out_needed(rate):,} test units "
            f"where {checked.study.naming(task, concept)} is `{target.structure.fillers[0]}`, "
            f"{units_needed(rate):,} of them to set the threshold, and there are about {count:,}",
            "add examples, enlarge the `test`, or raise `false_positive_rate`",
        )


def _check_transfer(
    study: Study, probe: TrainedKeys, name: str, at: KeyPath, findings: Findings
) -> None:
    other = study.tasks[name]
    for model, trained_on in study.pairs_of(probe):
        task = study.tasks[trained_on]
        concepts = study.concepts_of(probe, trained_on)
        if trained_on == name or not concepts:
            continue
        if name not in study.tasks_of(model):
            hint = "add it to the model's `tasks`, or keep the model out with `models`"
            if study.models[model].activations:
                hint = "give each task a file: `activations: {TASK: FILE, ...}`"
            findings.error(at, f"the model `{model}` does not run the task `{name}`", hint)
        elif len(nouns := sorted({task.examples.noun, other.examples.noun})) > 1:
            findings.error(at, f"a probe cannot pass between {' and '.join(nouns)}", "remove it")
        elif set(concepts).isdisjoint(other.concepts):
            hint = "a concept is tested on its namesake"
            findings.error(
                at, f"`{name}` has none of this probe's concepts of `{trained_on}`", hint
            )
        for key in ("prompt", "read_at") if study.models[model].source else ():
            for own in getattr(task, key):
                if counterpart(own, getattr(other, key)) is None:
                    hint = f"give `{name}` one of that name, or only one"
                    findings.error(at, f"no `{key}` of `{name}` answers to `{own}`", hint)
        for own in filter(is_each, task.read_at) if probe.reads_each_token else ():
            if not is_each(counterpart(own, other.read_at) or "each"):
                message = f"`{trained_on}` is read at each token, and `{name}` is not"
                findings.error(at, message, f"give it `read_at: {own}`")


def _check_split(
    study: Study, task: str, concept: str, dataset: Dataset, findings: Findings
) -> None:
    concept_grouping = dataset.grouping_of(concept, study.tasks[task])
    if isinstance(concept_grouping, str):
        findings.warn(
            ("tasks", task, "concepts", concept),
            f"a probe can read {study.naming(task, concept)} by rote: {concept_grouping}",
            "state `unit: none` if that column is only a label and the rows are independent;"
            " else split by that column",
        )
    grouping = concept_grouping if isinstance(concept_grouping, Grouping) else dataset.grouping
    if grouping.given is not None:
        for part in ("train", "test"):
            if not (grouping.given == PARTS.index(part)).any():
                findings.error(
                    ("tasks", task, "split", "given"), f"`given` yields `{part}` for no example"
                )
        return
    split = study.tasks[task].split
    groups = int(grouping.groups.max()) + 1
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


def _check_classes(
    study: Study, task: str, concept: str, dataset: Dataset, binned: bool, findings: Findings
) -> None:
    target = dataset.target(concept, binned=binned)
    given = dataset.grouping.given
    fillers = np.array(target.structure.fillers)
    at = ("tasks", task, "concepts", concept)

    def counts(among: Any) -> Ints:
        return np.bincount(target.values[target.present & among].ravel(), minlength=len(fillers))

    if not len(fillers):
        return
    subject = study.naming(task, concept)
    whole = counts(True)
    if lone := [f"`{each}`" for each in fillers[whole == 1]]:
        message = f"{subject} has only one example of {listing(lone)}"
        findings.warn(
            at,
            f"{message}, which cannot be both trained on and tested",
            "merge rare values, or leave them out",
        )
    for part in ("train", "test") if given is not None else ():
        if lacking := [
            f"`{x}`" for x in fillers[(counts(given == PARTS.index(part)) == 0) & (whole > 1)]
        ]:
            result = (
                "they count as errors"
                if part == "train"
                else "no score says how well they are read"
            )
            findings.warn(
                at, f"the given `{part}` part lacks {listing(lacking)} of {subject}", result
            )


def _check_values(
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

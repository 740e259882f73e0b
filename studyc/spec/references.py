"""Checks that the parts of a study agree with each other. Needs no examples."""

from collections.abc import Callable, Iterable
from pathlib import Path

from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.expressions import template_fields
from studyc.spec.fields import unknown
from studyc.spec.study import TAG_PREFIX, CentroidProbe, Study, Task

_BINS_HINT = "give it `bins`: a count of quantiles, or edges"


def check_references(study: Study, findings: Findings, resolve: Callable[[str], Path]) -> None:
    for section in ("models", "tasks", "probes"):
        if not getattr(study, section):
            findings.error((section,), f"a study needs at least one entry in `{section}`")
    for name in study.models:
        _check_model(study, name, findings, resolve)
    for name, task in study.tasks.items():
        _check_concepts(task, ("tasks", name), findings)
        _check_task(study, name, findings)
    for name, probe in study.probes.items():
        _check_probe(study, probe, ("probes", name), findings)


def _check_names(
    names: Iterable[str] | None, known: list[str], noun: str, at: KeyPath, findings: Findings
) -> bool:
    strangers = [(index, name) for index, name in enumerate(names or ()) if name not in known]
    for index, name in strangers:
        findings.error((*at, index), *unknown(noun, name, known))
    return not strangers


def _check_model(
    study: Study, name: str, findings: Findings, resolve: Callable[[str], Path]
) -> None:
    model, at = study.models[name], ("models", name)
    known = _check_names(
        model.tasks, findings.names_under(("tasks",)), "task", (*at, "tasks"), findings
    )
    if model.activations is not None:
        if not Path(model.activations).is_file():
            hint = "paths are relative to the study file"
            findings.error((*at, "activations"), f"there is no file {model.activations}", hint)
        if known and len(study.tasks_of(name)) > 1:
            hint = "name it: `tasks: [NAME]`"
            findings.error(at, "stored activations belong to one task", hint, at_key=True)
    elif model.source is not None:
        folder = resolve(model.source)
        if model.source.startswith((".", "/", "~")) and not folder.is_dir():
            hint = "paths are relative to the study file"
            findings.error((*at, "source"), f"there is no folder {folder}", hint)
        elif folder.is_dir() and model.revision:
            hint = "name each checkpoint's folder as a model of its own"
            findings.error((*at, "revision"), "a folder has no revisions", hint)


def _check_concepts(task: Task, at: KeyPath, findings: Findings) -> None:
    known = findings.names_under((*at, "concepts"))
    if not task.concepts and not findings.is_damaged(at):
        findings.error(at, "this task has no concepts", "add `concepts:`", at_key=True)
    for name, concept in task.concepts.items():
        for key, others in (("related", concept.related), ("joint", concept.joint or ())):
            here = (*at, "concepts", name, key)
            _check_names(others, known, "concept", here, findings)
            for index, other in enumerate(others):
                if other == name and key == "related":
                    findings.error((*here, index), f"`{name}` is related to itself", "remove it")
                elif _lacks_bins(task, other):
                    findings.error((*here, index), f"`{other}` is continuous", _BINS_HINT)


def _lacks_bins(task: Task, name: str) -> bool:
    concept = task.concepts.get(name)
    return concept is not None and concept.kind == "continuous" and not concept.bins


def _check_task(study: Study, name: str, findings: Findings) -> None:
    task, at = study.tasks[name], ("tasks", name)
    models = study.models_of(name)
    if not task.prompt and any(study.models[model].source for model in models):
        hint = 'add one, such as `prompt: "{a}+{b}="`'
        findings.error(at, "this task has no `prompt` to give its models", hint, at_key=True)

    graded = {
        "keep": task.keep in ("correct", "correct_in_all"),
        "single_token": task.single_token,
    }
    for key in filter(graded.get, graded):
        for model in models:
            _check_graded(study, model, name, f"this `{key}`", (*at, key), findings)

    for index, site in enumerate(task.read_at):
        kind, _, field = site.partition(":")
        if kind == "answer":
            _check_graded(study, None, name, f"`{site}`", (*at, "read_at", index), findings)
        for variant, template in task.prompt.items() if kind == "field" else ():
            if field not in (fields := template_fields(template)):
                message = f"the prompt `{variant}` has no field `{field}`"
                findings.error((*at, "read_at", index), message, unknown("field", field, fields)[1])


def _check_graded(
    study: Study, model: str | None, task: str, what: str, at: KeyPath, findings: Findings
) -> None:
    """`what` needs an answer, and a model that can be run."""
    if model is not None and study.models[model].activations is not None:
        hint = f"remove it, or keep `{model}` out with `models` or `tasks`"
        message = f"{what} needs to run the model, but `{model}` is stored activations"
        findings.error(at, message, hint)
    elif study.tasks[task].answer is None and not findings.is_damaged(("tasks", task)):
        hint = "add `answer:` to the task"
        findings.error(at, f"{what} needs an answer, and the task `{task}` has none", hint)


def _check_probe(study: Study, probe: CentroidProbe, at: KeyPath, findings: Findings) -> None:
    known = [
        _check_names(names, findings.names_under((key,)), key[:-1], (*at, key), findings)
        for key, names in (("models", probe.models), ("tasks", probe.tasks))
    ]
    tasks = [name for name in study.tasks if probe.tasks is None or name in probe.tasks]
    if all(known) and not findings.is_damaged(("tasks",)):
        _check_selectors(study, probe, tasks, at, findings)

    for model, task in study.pairs_of(probe):
        for key, needy in (("claims", "causal_use"), ("settings", "answer")):
            if needy in (listed := getattr(probe, key) or ()):
                here = (*at, key, listed.index(needy))
                _check_graded(study, model, task, f"`{needy}`", here, findings)

    layers = [study.models[model].layers for model, _ in study.pairs_of(probe)]
    if layers and None not in layers:
        read = sorted({layer for listed in layers for layer in listed or ()})
        for layer in set(probe.layers or ()) - set(read):
            hint = f"add it to a model's `layers`, which are now {read}"
            findings.error((*at, "layers"), f"no model of this probe reads layer {layer}", hint)


def _check_selectors(
    study: Study, probe: CentroidProbe, tasks: list[str], at: KeyPath, findings: Findings
) -> None:
    known = [name for task in tasks for name in study.tasks[task].concepts]
    for task in tasks:
        known += [TAG_PREFIX + t for c in study.tasks[task].concepts.values() for t in c.tags]
    _check_names(probe.concepts, known, "concept", (*at, "concepts"), findings)
    _check_names(probe.intervene_on, known, "concept", (*at, "intervene_on"), findings)
    for index, name in enumerate(probe.concepts or ()):
        if any(_lacks_bins(study.tasks[task], name) for task in tasks):
            findings.error((*at, "concepts", index), f"`{name}` is continuous", _BINS_HINT)

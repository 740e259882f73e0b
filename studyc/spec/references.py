"""Checks that the models, tasks and probes of a study agree with each other. Needs no examples."""

from collections.abc import Callable, Iterable
from pathlib import Path

from studyc.core.registry import registered
from studyc.errors import suggest
from studyc.spec.analyses import Covering, Probe
from studyc.spec.concept import BINS_HINT
from studyc.spec.conversations import CORRECT, DAMAGE, OUTPUT
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.examples import ExampleSource
from studyc.spec.fields import unknown
from studyc.spec.positions import NAMING_A_FIELD, field_in, is_each, names_tokens
from studyc.spec.study import TAG_PREFIX, Study, Task

_ANALYSES = ("probes", "interventions")
_RESERVED = {"logit_difference", "log_probability", "probability_difference", "accuracy"}
_RESERVED |= {"target_probability", "waypoint_probability", OUTPUT, CORRECT, *DAMAGE}
_KEYS_OF_STREAMS = {"examples", "read_at", "split", "thresholds"}


def check_references(study: Study, findings: Findings, resolve: Callable[[str], Path]) -> None:
    for section in ("models", "tasks"):
        if not getattr(study, section):
            findings.error((section,), f"a study needs at least one entry in `{section}`")
    for name in study.models:
        _check_model(study, name, findings, resolve)
    for name, task in study.tasks.items():
        if source := task.examples.stream:
            _check_stream(study, name, source, findings)
        else:
            _check_concepts(task, ("tasks", name), findings)
            _check_task(study, name, findings)
            _check_used(study, name, findings)
    for name, probe in study.probes.items():
        _check_scope(study, probe, ("probes", name), findings)
        _check_reads_one_vector(study, name, findings)


def check_known(
    names: Iterable[str] | None, known: list[str], noun: str, at: KeyPath, findings: Findings
) -> bool:
    strangers = [(index, name) for index, name in enumerate(names or ()) if name not in known]
    for index, name in strangers:
        findings.error((*at, index), *unknown(noun, name, known))
    return not strangers


def _check_model(
    study: Study, name: str, findings: Findings, resolve: Callable[[str], Path]
) -> None:
    model = study.models[name]
    at = ("models", name)
    known = check_known(
        model.tasks, findings.names_under(("tasks",)), "task", (*at, "tasks"), findings
    )
    if model.activations is not None:
        _check_stored(study, name, findings, known=known)
    elif model.source is not None:
        path = resolve(model.source)
        if model.source.startswith((".", "/", "~")) and not path.exists():
            hint = "paths are relative to the study file"
            findings.error((*at, "source"), f"there is no folder or file {path}", hint)
        elif path.exists() and model.revision:
            hint = "name each checkpoint as a model of its own"
            findings.error((*at, "revision"), "a folder or file has no revisions", hint)
    elif model.synthetic is not None:
        coded = model.synthetic.concept
        here = (*at, "synthetic", "concept")
        for task in study.tasks_of(name):
            concepts = study.tasks[task].concepts
            if coded not in concepts and not findings.is_damaged(("tasks", task)):
                hint = f"{suggest(coded, concepts, 'concepts')} (`tasks` limits a model to some)"
                findings.error(here, f"the task `{task}` has no concept `{coded}`", hint)
            elif coded in concepts and concepts[coded].lacks_bins:
                findings.error(here, f"`{coded}` is continuous", BINS_HINT)


def _check_stored(study: Study, name: str, findings: Findings, *, known: bool) -> None:
    model = study.models[name]
    at = ("models", name, "activations")
    by_task = isinstance(model.activations, dict)
    tasks = findings.names_under(("tasks",))
    for task, file in model.activations.items() if by_task else [("", model.activations)]:
        here = (*at, task) if by_task else at
        if by_task and task not in tasks:
            findings.error(here, *unknown("task", task, tasks), at_key=True)
        if not Path(file).is_file():
            findings.error(here, f"there is no file {file}", "paths are relative to the study file")
    if known and not by_task and len(study.tasks_of(name)) > 1:
        hint = "name it with `tasks: [NAME]`, or give each a file: `activations: {NAME: FILE}`"
        findings.error(at[:2], "a file of activations belongs to one task", hint, at_key=True)
    for task in study.tasks_of(name):
        if model.stored_for(task) is None:
            findings.error(at, f"there are no activations for `{task}`", "add its file")


def _check_concepts(task: Task, at: KeyPath, findings: Findings) -> None:
    known = findings.names_under((*at, "concepts"))
    for name, concept in task.concepts.items():
        parts = {"related": concept.related, "joint": concept.joint or ()}
        for key, others in (parts | {"roles": concept.role_names if concept.roles else ()}).items():
            here = (*at, "concepts", name, key)
            if key in parts:  # a role may be a column too
                check_known(others, known, "concept", here, findings)
            for index, other in enumerate(others):
                if other == name and key == "related":
                    findings.error((*here, index), f"`{name}` is related to itself", "remove it")
                elif other in task.concepts and task.concepts[other].roles:
                    findings.error((*here, index), f"`{other}` is structured", "name its roles")
                elif other in task.concepts and task.concepts[other].lacks_bins:
                    findings.error((*here, index), f"`{other}` is continuous", BINS_HINT)


def _check_used(study: Study, name: str, findings: Findings) -> None:
    at = ("tasks", name)
    analyses = [each for _, each in study.analyses]
    used = study.tasks[name].concepts or any(each.asks_of(study, name) for each in analyses)
    if analyses and not (used or any(findings.is_damaged((key,)) for key in _ANALYSES)):
        probes = (probe for probe in study.probes.values() if probe.reads_concepts)
        if any(name in (*study.tasks_named(probe.tasks), *probe.other_tasks) for probe in probes):
            hint = "add `concepts:`, or name only the other tasks in each probe's `tasks`"
            findings.error(at, "this task has no concepts", hint, at_key=True)


def _check_stream(study: Study, name: str, source: ExampleSource, findings: Findings) -> None:
    task, at, noun, [concept] = study.tasks[name], ("tasks", name), source.noun, source.concepts
    for key in set(findings.names_under(at)) & set(Task.model_fields) - _KEYS_OF_STREAMS:
        hint = f"remove it; {noun} need no prompt, and bring their one concept, `{concept}`"
        findings.error((*at, key), f"`{key}` has no meaning for {noun}", hint, at_key=True)
    if task.read_at != ("all",):
        findings.error((*at, "read_at"), f"{noun} are read at `all` positions", "remove it")
    for key in (key for key in ("by", "given", "folds") if getattr(task.split, key)):
        findings.error((*at, "split", key), f"{noun} are held out whole", "remove it")
    for key in study.models_of(name):
        if study.models[key].activations is not None:
            message = f"{noun} take no stored activations"
            hint = f"keep `{name}` from it with `tasks`"
            findings.error(("models", key), message, hint, at_key=True)


def _check_task(study: Study, name: str, findings: Findings) -> None:
    task = study.tasks[name]
    at = ("tasks", name)
    models = study.models_of(name)
    if not task.templates and any(study.models[model].source for model in models):
        hint = 'add one, such as `prompt: "{a}+{b}="`'
        findings.error(at, "this task has no `prompt` to give its models", hint, at_key=True)

    for key in ("system", "chat_options"):
        if getattr(task, key) and not task.is_chat and not findings.is_damaged((*at, "chat")):
            findings.error((*at, key), f"`{key}` needs a chat", "add `chat: true`", at_key=True)
    for key, other in task.counterfactuals.items():
        check = check_field_in if names_tokens(other.at) else check_position_in
        check(study, name, other.at, (*at, "counterfactuals", key, "at"), findings)
    for key in (key for key in ("foil", "choices") if getattr(task, key) is not None):
        check_graded(study, None, name, f"`{key}`", (*at, key), findings)
    for key in task.measures:
        if key.startswith(("kl", "loss")) or key in _RESERVED or not key.isidentifier():
            hint = "choose another, of letters, digits and underscores"
            findings.error(
                (*at, "measures", key), f"`{key}` cannot name a measure", hint, at_key=True
            )
    if task.spelling == "exact":
        check_graded(study, None, name, "`spelling`", (*at, "spelling"), findings)

    untrained = [model for model in models if study.models[model].untrained]
    if untrained and task.keep in ("correct", "correct_in_all"):
        message = f"`{untrained[0]}` is untrained, and will keep few examples or none"
        findings.warn((*at, "keep"), message, "remove `keep`, and all of its examples are kept")

    graded = {
        "keep": task.keep in ("correct", "correct_in_all"),
        "single_token": task.single_token,
    }
    for key in filter(graded.get, graded):
        for model in models:
            check_graded(study, model, name, f"this `{key}`", (*at, key), findings)

    for index, position in enumerate(task.read_at):
        check_position_in(study, name, position, (*at, "read_at", index), findings)
        for model in (m for m in models if is_each(position) and study.models[m].source is None):
            message = f"`{model}` is {study.models[model].noun}, with one vector for each example"
            hint = f"keep `{name}` from it with `tasks`"
            findings.error((*at, "read_at", index), message, hint)


def check_position_in(
    study: Study, task: str, position: str, at: KeyPath, findings: Findings
) -> None:
    kind = position.partition(":")[0]
    if kind == "all":
        hint = "a prompt is read at one position, such as `last`, at the `mean`, or at `each` token"
        nouns = " and ".join(source.noun for source in registered("sources").values())
        findings.error(at, f"only {nouns} are read at `all`", hint)
    elif kind == "answer":
        check_graded(study, None, task, f"`{position}`", at, findings)
    if kind in (*NAMING_A_FIELD, "each"):
        check_field_in(study, task, position, at, findings)


def check_field_in(study: Study, task: str, position: str, at: KeyPath, findings: Findings) -> None:
    """That every prompt has the field that is named after a colon, if one is."""
    field = position.partition(":")[2]
    spec = study.tasks[task]
    for variant in spec.templates if field else ():
        fields = [*spec.fields_in(variant), *spec.parts_in(variant)]
        if field_in(position, fields) is None:
            message = f"the prompt `{variant}` has no field `{field}`"
            findings.error(at, message, unknown("field", field, fields)[1])


def check_tokens_in(
    study: Study, task: str, position: str, at: KeyPath, findings: Findings
) -> None:
    """That every prompt has the position, which may be one of several tokens."""
    if names_tokens(position):
        check_field_in(study, task, position, at, findings)
    else:
        check_position_in(study, task, position, at, findings)


def check_in_prompt(task: Task, what: str, at: KeyPath, findings: Findings) -> None:
    for position in task.read_at:
        if task.is_in_output(position):
            message = f"{what} reads the prompt, and `{position}` lies within the output"
            findings.error(at, message, "give it a task of its own", at_key=True)
        if position.startswith("answer:") and position != "answer:0":
            message = f"{what} reads the prompt, and `{position}` lies within the answer"
            findings.error(at, message, "give it a task of its own", at_key=True)


def check_graded(
    study: Study, model: str | None, task: str, what: str, at: KeyPath, findings: Findings
) -> None:
    """`what` needs an answer, and a model that can be run."""
    if model is not None and study.models[model].source is None:
        hint = f"remove it, or keep `{model}` out with `models` or `tasks`"
        message = f"{what} needs to run the model, but `{model}` is {study.models[model].noun}"
        findings.error(at, message, hint)
    elif study.tasks[task].answer is None and not findings.is_damaged(("tasks", task)):
        hint = "add `answer:` to the task"
        findings.error(at, f"{what} needs an answer, and the task `{task}` has none", hint)


def check_coverage(study: Study, analysis: Covering, at: KeyPath, findings: Findings) -> bool:
    """Whether its models and tasks are known, and the study's tasks are whole."""
    known = [
        check_known(names, findings.names_under((key,)), key[:-1], (*at, key), findings)
        for key, names in (("models", analysis.models), ("tasks", analysis.tasks))
    ]
    return all(known) and not findings.is_damaged(("tasks",))


def _check_scope(study: Study, probe: Probe, at: KeyPath, findings: Findings) -> None:
    if check_coverage(study, probe, at, findings):
        check_selectors(study, probe, probe.concepts, (*at, "concepts"), findings)
        for index, name in enumerate(probe.concepts or ()):
            for task in study.tasks_named(probe.tasks):
                concept = study.tasks[task].concepts.get(name)
                if refusal := concept and probe.refusal(concept):
                    findings.error((*at, "concepts", index), f"`{name}` {refusal[0]}", refusal[1])

    for model in dict.fromkeys(model for model, _ in study.pairs_of(probe)):
        if study.models[model].source is None and probe.sites != ("residual",):
            message = f"`{model}` is {study.models[model].noun}, with no site but `residual`"
            findings.error((*at, "sites"), message, "keep it out with `models`")

    layers = [study.models[model].layers for model, _ in study.pairs_of(probe)]
    if layers and None not in layers:
        read = sorted({layer for listed in layers for layer in listed or ()})
        for layer in set(probe.layers or ()) - set(read):
            hint = f"add it to a model's `layers`, which are now {read}"
            findings.error((*at, "layers"), f"no model of this probe reads layer {layer}", hint)


def _check_reads_one_vector(study: Study, name: str, findings: Findings) -> None:
    probe = study.probes[name]
    if probe.reads_each_token or any(name in each.other_probes for each in study.probes.values()):
        return
    for task in dict.fromkeys(task for _, task in study.pairs_of(probe)):
        is_read = study.concepts_of(probe, task) or probe.asks_of(study, task)
        if is_read and all(map(is_each, study.tasks[task].read_at)):
            message = f"a `{probe.type}` probe reads one vector, and `{task}` is read at each token"
            hint = "add a position such as `mean` to its `read_at`, or name other `tasks`"
            findings.error(("probes", name), message, hint, at_key=True)


def check_selectors(
    study: Study, probe: Probe, selectors: Iterable[str] | None, at: KeyPath, findings: Findings
) -> None:
    """Each names a concept or a tag of the probe's tasks."""
    tasks = study.tasks_named(probe.tasks)
    concepts = [pair for task in tasks for pair in study.tasks[task].concepts.items()]
    known = [name for name, _ in concepts]
    known += [TAG_PREFIX + tag for _, concept in concepts for tag in concept.tags]
    check_known(selectors, known, "concept", at, findings)

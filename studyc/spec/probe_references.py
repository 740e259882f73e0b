"""Checks that probes and interventions fit the models and tasks that they name."""

from studyc.errors import suggest
from studyc.spec import limits
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.probes import CentroidProbe, Intervention, LinearProbe, Probe, TprProbe
from studyc.spec.references import check_graded, check_known
from studyc.spec.study import TAG_PREFIX, Study, counterpart


def check_probes(study: Study, findings: Findings) -> None:
    for name, probe in study.probes.items():
        at = ("probes", name)
        _check_scope(study, probe, at, findings)
        if isinstance(probe, CentroidProbe):
            _check_claims(study, probe, at, findings)
            continue
        if check_known(
            probe.test_on, findings.names_under(("tasks",)), "task", (*at, "test_on"), findings
        ):
            for index, other in enumerate(probe.test_on):
                if other in study.tasks and not findings.is_damaged(("tasks",)):
                    _check_transfer(study, probe, other, (*at, "test_on", index), findings)
        if probe.predictions and any(
            study.tasks[t].examples.othello for _, t in study.pairs_of(probe)
        ):
            hint = "`role_scores` has the accuracy of each square"
            findings.error((*at, "predictions"), "games have too many positions to list", hint)
        if isinstance(probe, TprProbe):
            _check_tpr(study, probe, at, findings)
    for name, intervention in study.interventions.items():
        _check_intervention(study, intervention, ("interventions", name), findings)


def _check_scope(study: Study, probe: Probe, at: KeyPath, findings: Findings) -> None:
    known = [
        check_known(names, findings.names_under((key,)), key[:-1], (*at, key), findings)
        for key, names in (("models", probe.models), ("tasks", probe.tasks))
    ]
    tasks = [name for name in study.tasks if probe.tasks is None or name in probe.tasks]
    if all(known) and not findings.is_damaged(("tasks",)):
        _check_selectors(study, probe, tasks, at, findings)

    layers = [study.models[model].layers for model, _ in study.pairs_of(probe)]
    if layers and None not in layers:
        read = sorted({layer for listed in layers for layer in listed or ()})
        for layer in set(probe.layers or ()) - set(read):
            hint = f"add it to a model's `layers`, which are now {read}"
            findings.error((*at, "layers"), f"no model of this probe reads layer {layer}", hint)


def _check_selectors(
    study: Study, probe: Probe, tasks: list[str], at: KeyPath, findings: Findings
) -> None:
    concepts = [pair for task in tasks for pair in study.tasks[task].concepts.items()]
    known = [name for name, _ in concepts]
    known += [TAG_PREFIX + tag for _, concept in concepts for tag in concept.tags]
    check_known(probe.concepts, known, "concept", (*at, "concepts"), findings)
    if isinstance(probe, CentroidProbe):
        check_known(probe.intervene_on, known, "concept", (*at, "intervene_on"), findings)
    for name, concept in concepts:
        if probe.concepts and name in probe.concepts and (refusal := probe.refusal(concept)):
            here = (*at, "concepts", probe.concepts.index(name))
            findings.error(here, f"`{name}` {refusal[0]}", refusal[1])


def _check_claims(study: Study, probe: CentroidProbe, at: KeyPath, findings: Findings) -> None:
    for model, task in study.pairs_of(probe):
        for key, needy in (("claims", "causal_use"), ("settings", "answer")):
            if needy in (listed := getattr(probe, key) or ()) and study.concepts_of(probe, task):
                here = (*at, key, listed.index(needy))
                check_graded(study, model, task, f"`{needy}`", here, findings)


def _check_transfer(study: Study, probe: Probe, name: str, at: KeyPath, findings: Findings) -> None:
    other = study.tasks[name]
    for model, trained_on in study.pairs_of(probe):
        task, concepts = study.tasks[trained_on], study.concepts_of(probe, trained_on)
        if trained_on == name or not concepts:
            continue
        if name not in study.tasks_of(model):
            hint = "add it to the model's `tasks`, or keep the model out with `models`"
            if study.models[model].activations:
                hint = "stored activations are of one task; `split: {by: ...}` holds out groups"
            findings.error(at, f"the model `{model}` does not run the task `{name}`", hint)
        elif bool(task.examples.othello) != bool(other.examples.othello):
            findings.error(at, "a probe cannot pass between games and prompts", "remove it")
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


def _check_tpr(study: Study, probe: TprProbe, at: KeyPath, findings: Findings) -> None:
    name, here = probe.compare_to, (*at, "compare_to")
    if name is None or findings.is_damaged(("probes", name)):
        return
    linear = {key: each for key, each in study.probes.items() if isinstance(each, LinearProbe)}
    if name not in linear:
        findings.error(here, f"`{name}` is no linear probe", suggest(name, linear, "linear probes"))


def _check_intervention(
    study: Study, intervention: Intervention, at: KeyPath, findings: Findings
) -> None:
    check_known(
        intervention.probes, findings.names_under(("probes",)), "probe", (*at, "probes"), findings
    )
    most = max(intervention.roles_changed)
    for index, name in enumerate(intervention.probes):
        probe, here = study.probes.get(name), (*at, "probes", index)
        if probe is None or any(findings.is_damaged((key,)) for key in ("models", "tasks")):
            continue
        if isinstance(probe, CentroidProbe):
            hint = "its interventions are the claim `causal_use`"
            findings.error(here, f"`{name}` is a centroid probe", hint)
            continue
        if not (edited := study.edited_by(probe)):
            hint = "an edit needs a concept with `roles`, and a model with a `source`"
            findings.error(here, f"`{name}` has nothing to edit", hint)
        for model, task, concept in edited:
            if not study.tasks[task].examples.othello:
                check_graded(study, model, task, "an edit", here, findings)
            if most > (roles := len(study.tasks[task].concepts[concept].role_names)):
                findings.error((*at, "roles_changed"), f"`{concept}` has only {roles} roles")
        factors = most + (isinstance(probe, TprProbe) and most > 1)
        with findings.reporting(at):
            limits.TRIALS.check(len(intervention.scales) ** factors, f"changing {most} roles")

"""What `check` and `plan` say against an intervention's shared keys."""

from collections.abc import Mapping
from pathlib import Path

from studyc.errors import suggest
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.limits import GENERATED
from studyc.spec.references import check_coverage, check_field_in, check_tokens_in
from studyc.spec.study import Study

from .key_parts import FixedSubspace
from .keys import SharedKeys, probe_of
from .limits import TEXTS, check_size
from .steps.directions import read_directions


def check_keys(spec: SharedKeys, name: str, study: Study, findings: Findings) -> None:
    at = ("interventions", name)
    if not check_coverage(study, spec, at, findings) or findings.is_damaged(("probes",)):
        return
    for index, through in enumerate(spec.through):
        _check_subspace(through, (*at, "through", index), study, findings)
    others = [other for other, _ in study.analyses if other != name]
    if spec.top and spec.top.of not in others and not findings.is_damaged(("interventions",)):
        message = f"there is no other probe or intervention `{spec.top.of}`"
        findings.error((*at, "together"), message, suggest(spec.top.of, others, "others"))

    covered = spec.covered(study)
    if not (study.pairs_of(spec) or findings.is_damaged(("models",))):
        findings.error(at, "none of its `models` runs any of its `tasks`", at_key=True)
    for model, task in study.pairs_of(spec):
        if obstacle := spec.obstacle(study, model, task):
            message, key = obstacle
            hint = spec.hint_for(study, task) or f"mend that, or keep it out with `{key}`"
            if not covered or getattr(spec, key) is not None:
                findings.error(at, message, hint, at_key=True)
    tasks = dict.fromkeys(task for _, task in covered)
    if spec.part == "all" and any(map(spec.is_fitted, tasks)):
        message = "the effect is then measured on examples that the change was fitted to"
        findings.warn((*at, "part"), message, "remove it, to use the test part")
    for task in tasks:
        positions = spec.positions(study.tasks[task].read_at)
        for index, position in enumerate(positions):
            _check_position(position, task, (*at, "at", index), study, findings)
            if spec.changes_patterns and position.partition(":")[0] == "mean":
                hint = "state `at: all`, or `all:FIELD`"
                findings.error(
                    (*at, "at", index), "the patterns of several tokens have no mean", hint
                )
            if study.tasks[task].is_in_output(position) and not (
                position == "all:output" and spec.hooks_output(study, task, position)
            ):
                message = f"`{position}` lies within the output, where this cannot change anything"
                hint = (
                    "state `at`; `all:output` needs a measure of the output, and no source prompt"
                )
                findings.error((*at, "at", index), message, hint)
        other = study.tasks[task].counterfactuals.get(getattr(spec, "source_prompts", None) or "")
        if other and other.noise and spec.generates(study, task):
            findings.error(
                at, "no text is generated from a noised prompt", "measure the answer", at_key=True
            )
        for index, measure in enumerate(spec.measure or ()):
            check_field_in(study, task, measure, (*at, "measure", index), findings)
            field = measure.partition(":")[2]
            too_late = {"last", "token:-1", "answer:0", f"field:{field}", f"after:{field}"}
            if measure.startswith("loss") and too_late.issuperset(positions):
                message = (
                    f"a change at `{positions[0]}` comes after every token that `{measure}` scores"
                )
                findings.error(
                    (*at, "measure", index), message, "state `at: all`, or an earlier position"
                )


def check_model(
    spec: SharedKeys, name: str, model: str, checkpoint: Checkpoint, checked: CheckedStudy
) -> None:
    findings = checked.file.findings
    at = ("interventions", name)
    tasks = [task for each, task in spec.covered(checked.study) if each == model]
    for task in tasks if checkpoint.is_encoder else ():
        if any(measure.startswith("loss") for measure in spec.measure or ()):
            message = f"`{model}` is an encoder, which does not predict its prompt's next tokens"
            findings.error((*at, "measure"), message, "use another measure than `loss`")
        elif checkpoint.labels and checked.study.tasks[task].answer is not None:
            continue
        elif any(prompts.mask is None for prompts in checked.datasets[task].prompts.values()):
            message = f"`{model}` is an encoder, and `{task}` has no `{{mask}}` to measure at"
            findings.error(at, message, "add one to the prompt", at_key=True)
    check_sizes(spec, name, checked, {model: checkpoint})


def check_sizes(
    spec: SharedKeys, name: str, checked: CheckedStudy, checkpoints: Mapping[str, Checkpoint]
) -> None:
    """What is not known yet counts as one: a model's layers and heads, and the tokens of `each`."""
    study = checked.study
    for model, task in spec.covered(study):
        checkpoint = checkpoints.get(model, Checkpoint("", n_layers=1))
        layers = spec.layers or study.models[model].layers or range(checkpoint.n_layers)
        effects = 1 if spec.together else len(spec.sites_among(layers, checkpoint.extents))
        effects *= len(spec.top.top) if spec.top else 1
        effects *= len(spec.at or study.tasks[task].read_at)
        n_changes = effects * spec.n_changes
        effects = n_changes * len(spec.measures(study, task))
        count = len(checked.datasets[task].table.rows)
        with checked.file.findings.reporting(("interventions", name)):
            check_size(effects, min(count, spec.examples or count), listed=spec.lists_examples)
            if (generation := study.tasks[task].generate) and spec.generates(study, task):
                n_texts = n_changes * min(count, spec.examples or count) * generation.samples
                GENERATED.check(n_texts * generation.tokens, "this intervention")
                TEXTS.check(n_texts, "this intervention")


def _check_subspace(
    through: str | FixedSubspace, at: KeyPath, study: Study, findings: Findings
) -> None:
    usable = [name for name, probe in study.probes.items() if probe.has_subspace]
    if (probe := probe_of(through)) is not None and probe not in usable:
        message = f"`{probe}` is no probe with a subspace"
        findings.error(at, message, suggest(probe, usable, "such probes"))
    if isinstance(through, str):
        return
    if through.task not in (None, *study.tasks):
        hint = suggest(str(through.task), study.tasks, "tasks")
        findings.error((*at, "task"), f"unknown task `{through.task}`", hint)
    if through.file is not None:
        with findings.reporting((*at, "file")):
            read_directions(Path(through.file))


def _check_position(
    position: str, task: str, at: KeyPath, study: Study, findings: Findings
) -> None:
    if position.startswith("answer:") and position != "answer:0":
        hint = "state `at`; `last` is where the answer's first token is predicted"
        findings.error(at, f"`{position}` lies within the answer, which is not changed", hint)
    else:
        check_tokens_in(study, task, position, at, findings)

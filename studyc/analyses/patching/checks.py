"""What `check` and `plan` say against a patch, an ablation or a steering."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from studyc.errors import suggest
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.references import check_coverage, check_position_in
from studyc.spec.study import Study

from .limits import check_size

if TYPE_CHECKING:
    from .changing import Changing


def check_keys(spec: Changing, at: KeyPath, study: Study, findings: Findings) -> None:
    if not check_coverage(study, spec, at, findings) or findings.is_damaged(("probes",)):
        return
    usable = [name for name, probe in study.probes.items() if probe.has_subspace]
    for index, name in enumerate(spec.through):
        if name not in usable:
            message = f"`{name}` is no probe with a subspace"
            findings.error((*at, "through", index), message, suggest(name, usable, "such probes"))
    if spec.is_fitted and not spec.is_tested:
        message = "the effect is then measured on examples that the change was fitted to"
        findings.warn((*at, "part"), message, "remove it, to use the test part")

    covered = spec.covered(study)
    if not (study.pairs_of(spec) or findings.is_damaged(("models",))):
        findings.error(at, "none of its `models` runs any of its `tasks`", at_key=True)
    for model, task in study.pairs_of(spec):
        if obstacle := spec.obstacle(study, model, task):
            message, key = obstacle
            hint = spec.hint_for(study, task) or f"mend that, or keep it out with `{key}`"
            if not covered or getattr(spec, key) is not None:
                findings.error(at, message, hint, at_key=True)
    for task in dict.fromkeys(task for _, task in covered):
        for index, position in enumerate(spec.at or study.tasks[task].read_at):
            here = (*at, "at", index)
            if position.startswith("answer:") and position != "answer:0":
                hint = "state `at`; `last` is where the answer's first token is predicted"
                findings.error(
                    here, f"`{position}` lies within the answer, which is not changed", hint
                )
            elif position not in ("each", "all"):
                check_position_in(study, task, position, here, findings)


def check_model(
    spec: Changing, at: KeyPath, model: str, found: Checkpoint, checked: CheckedStudy
) -> None:
    findings = checked.file.findings
    for task in (task for each, task in spec.covered(checked.study) if each == model):
        prompts = checked.datasets[task].prompts.values()
        if found.is_encoder and any(each.mask is None for each in prompts):
            message = f"`{model}` is an encoder, and `{task}` has no `{{mask}}` to measure at"
            findings.error(at, message, "add one to the prompt", at_key=True)
    check_sizes(spec, at, checked, {model: found})


def check_sizes(
    spec: Changing, at: KeyPath, checked: CheckedStudy, found: Mapping[str, Checkpoint]
) -> None:
    """What is not known yet counts as one: a model's layers and heads, and the tokens of `each`."""
    study = checked.study
    for model, name in spec.covered(study):
        task, design = study.tasks[name], found.get(model, Checkpoint("", n_layers=1))
        layers = spec.layers or study.models[model].layers or range(design.n_layers)
        effects = len(spec.trials(layers, design.extents)) * len(spec.at or task.read_at)
        effects *= len(spec.measures(study, name)) * spec.n_changes
        examples = min(count := len(checked.datasets[name].table.rows), spec.examples or count)
        with checked.file.findings.reporting(at):
            check_size(effects, examples, listed=spec.lists_examples)

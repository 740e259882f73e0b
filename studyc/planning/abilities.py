"""Holds a study to what a model's design allows: its sites, and how it answers."""

from studyc.core.sites import PARTS_BY_HEAD, Site, part_of
from studyc.errors import UserError
from studyc.models.checkpoints import Checkpoint
from studyc.planning.checking import CheckedStudy


def check_abilities(checked: CheckedStudy, model: str, checkpoint: Checkpoint) -> None:
    study = checked.study
    findings = checked.file.findings
    for section in ("probes", "interventions"):
        for name, analysis in getattr(study, section).items():
            for site in analysis.sites_in(study, model):
                with findings.reporting((section, name, "sites")):
                    check_has_site(model, checkpoint, site)
            analysis.check_model(name, model, checkpoint, checked)
    for task in study.tasks_of(model):
        spec = study.tasks[task]
        dataset = checked.datasets.get(task)
        for key in ("chat", "messages", "generate") if checkpoint.is_encoder else ():
            if getattr(spec, key):
                lack = "generates no text" if key == "generate" else "holds no chat"
                findings.error(
                    ("tasks", task, key), f"`{model}` is an encoder, which {lack}", "remove it"
                )
        is_classifier = checkpoint.answers_with_labels
        can_answer = checkpoint.has_output_layer or is_classifier or study.models[model].untrained
        if spec.answer and not can_answer:
            message = f"`{model}` was saved with no output layer, and so gives no answers"
            if checkpoint.is_classifier:
                message = f"`{model}` labels tokens, and no whole texts"
            hint = (
                "remove `answer` and any `foil`; a concept can hold the label, for a probe to read"
            )
            findings.error(("tasks", task, "answer"), message, hint)
        for variant, prompts in dataset.prompts.items() if dataset else ():
            at = ("tasks", task, "prompt", variant)
            if prompts.mask is not None and not checkpoint.is_encoder:
                hint = "end the prompt before the answer; `tasks` keeps a model from a task"
                findings.error(at, f"`{model}` is a causal model, which has no `{{mask}}`", hint)
            elif is_classifier and spec.answer is not None and prompts.mask is not None:
                findings.error(
                    at, f"`{model}` is a classifier, which answers at no `{{mask}}`", "remove it"
                )
            elif (
                prompts.mask is None
                and not is_classifier
                and checkpoint.is_encoder
                and spec.answer is not None
                and can_answer
            ):
                hint = "put `{mask}` where the answer stands, or remove `answer`"
                findings.error(at, f"`{model}` is an encoder, which answers only at a mask", hint)


def check_has_site(model: str, checkpoint: Checkpoint, site: str) -> None:
    if (extent := checkpoint.extents.get(part := part_of(site))) is None:
        plurals = {one: every for every, one in PARTS_BY_HEAD.items()}
        known = ", ".join(
            plurals.get(each, each) for each in checkpoint.extents if each != "neuron"
        )
        why = ", since its MLPs are mixtures of experts" * (
            part.startswith("neuron") and "mlp" in known
        )
        message = f"`{model}`, a {checkpoint.family}, has no site `{site}`{why}"
        raise UserError(message, f"its sites are {known}")
    if ":" in site and Site.parse(site, 0).head >= extent.heads:
        hint = f"they run from `{part}:0` to `{part}:{extent.heads - 1}`"
        raise UserError(f"`{model}` has no site `{site}`", hint)

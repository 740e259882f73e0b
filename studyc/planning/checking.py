"""Everything that can be known about a study without a model or a network."""

from dataclasses import dataclass
from pathlib import Path

from studyc.errors import UserError, listing
from studyc.models.stored import checked_shapes
from studyc.spec.diagnostics import Findings
from studyc.spec.loading import StudyFile, load_study
from studyc.spec.study import Study
from studyc.tasks.dataset import Dataset, build_dataset


@dataclass(frozen=True)
class CheckedStudy:
    file: StudyFile
    datasets: dict[str, Dataset]

    @property
    def study(self) -> Study:
        return self.file.study


def check_study(path: Path) -> CheckedStudy:
    """Raises a `StudyError` that holds every error found."""
    file = load_study(path)
    study, findings = file.study, file.findings
    built = {name: build_dataset(study, name, findings) for name in study.tasks}
    datasets = {name: dataset for name, dataset in built.items() if dataset is not None}

    for name, model in study.models.items():
        tasks = study.tasks_of(name)
        stored = model.activations is not None and Path(model.activations).is_file()
        if stored and len(tasks) == 1 and tasks[0] in datasets:
            try:
                shapes = checked_shapes(
                    Path(str(model.activations)), datasets[tasks[0]].source_rows
                )
                check_layers(study, name, sorted(map(int, shapes)), findings)
            except UserError as error:
                findings.error(("models", name, "activations"), error.message, error.hint)
    findings.raise_errors()

    for name, probe in study.probes.items():
        if not any(study.concepts_of(probe, task) for _, task in study.pairs_of(probe)):
            hint = "its `models`, `tasks` and `concepts` must have something in common"
            findings.error(("probes", name), "this probe has no cells", hint, at_key=True)
    findings.raise_errors()
    return CheckedStudy(file, datasets)


def check_layers(study: Study, model: str, available: list[int], findings: Findings) -> None:
    for index, layer in enumerate(study.models[model].layers or ()):
        if layer not in available:
            contiguous = available == list(range(len(available)))
            choices = f"0 to {available[-1]}" if contiguous else listing(available, limit=12)
            hint = f"its layers are {choices}; layer L is the output of block L, from 0"
            findings.error(
                ("models", model, "layers", index), f"`{model}` has no layer {layer}", hint
            )

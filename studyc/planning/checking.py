"""Everything that can be known about a study without a model or a network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from studyc.data.dataset import Dataset, build_dataset
from studyc.data.prompts import Answer
from studyc.data.streams import Stream
from studyc.errors import UserError, listing
from studyc.models.stored import checked_shapes
from studyc.spec.diagnostics import Findings, StudyError
from studyc.spec.loading import StudyFile, load_study, load_variant
from studyc.spec.study import Study


@dataclass(frozen=True)
class CheckedStudy:
    file: StudyFile
    datasets: dict[str, Dataset]
    streams: dict[str, Stream[Any]]
    """The tasks that have no dataset."""
    variants: Mapping[str, "CheckedStudy"] = field(default_factory=dict)
    """Those of its `vary`, by name."""

    @property
    def study(self) -> Study:
        return self.file.study

    @property
    def units(self) -> list[dict[str, Any]]:
        """What is taken as independent: for each concept that a probe reads, and for answers."""
        rows = []
        for task, dataset in self.datasets.items():
            units = [
                (c, unit) for c, unit in dataset.units.items() if self.study.probes_of(task, c)
            ]
            rest = "the answers" if dataset.answers else "everything else"
            units += [(rest, dataset.answer_unit)] if dataset.answer_unit else []
            for concept, unit in units:
                rows.append(
                    {"task": task, "concept": concept, "unit": unit.column, "n_units": unit.count}
                )
        return rows

    @property
    def pairs(self) -> Iterator[tuple[str, str, list[tuple[str, Answer | None]]]]:
        """For each task and counterfactual: one example and its other prompt, with the answers."""
        for task, dataset in self.datasets.items():
            for name, other in dataset.counterfactuals.items():
                first = int(other.present.argmax())
                both = (dataset, other)
                for variant in list(dataset.prompts)[:1]:
                    texts = [each.prompts[variant].texts[first] for each in both]
                    answers = [each.answers[first] if each.answers else None for each in both]
                    yield task, name, list(zip(texts, answers, strict=True))


def check_study(source: Path | Mapping[str, Any], *, download: bool = True) -> CheckedStudy:
    """Raises a `StudyError` that holds every error found.

    Without `download`, a task whose file is not at hand has no dataset.
    """
    file = load_study(source)
    checked = check_file(file, download=download)
    if file.study.expect:
        _check_expectations(file)
    variants = {}
    for variant in file.variants:
        try:
            variants[variant.name] = check_file(load_variant(file, variant), download=download)
        except StudyError as error:
            for each in (each for each in error.diagnostics if each.severity == "error"):
                file.findings.error(variant.at, f"with `{variant.name}`, {each.message}", each.hint)
    file.findings.raise_errors()
    return replace(checked, variants=variants)


def check_file(file: StudyFile, *, download: bool) -> CheckedStudy:
    study = file.study
    findings = file.findings
    datasets = {}
    streams = {}
    for name, task in study.tasks.items():
        if task.examples.stream is None:
            if dataset := build_dataset(study, name, findings, download=download):
                datasets[name] = dataset
        elif stream := task.examples.stream.open(study, name, findings):
            streams[name] = stream

    for name, model in study.models.items():
        tasks = study.tasks_of(name)
        if model.synthetic is not None:
            check_layers(study, name, [0], findings)
            for key in set(tasks) & set(datasets):
                coded = datasets[key].targets.get(model.synthetic.concept)
                if coded is not None and not coded.present.any():
                    message = f"`{model.synthetic.concept}` is empty in every example of `{key}`"
                    findings.error(("models", name, "synthetic", "concept"), message)
        elif model.layers is not None:
            _check_edited_layers(study, name, model.layers, findings)
        if model.activations is not None:
            _check_stored(study, name, datasets, findings)
    findings.raise_errors()

    for name, probe in study.probes.items():
        tasks = [task for _, task in study.pairs_of(probe)]
        if not any(study.concepts_of(probe, task) or probe.asks_of(study, task) for task in tasks):
            hint = "its `models`, `tasks` and `concepts` must have something in common"
            findings.error(("probes", name), "this probe has no cells", hint, at_key=True)
    checked = CheckedStudy(file, datasets, streams)
    for name, analysis in study.analyses if len(datasets | streams) == len(study.tasks) else ():
        analysis.check_examples(name, checked)
    findings.raise_errors()
    return checked


def _check_expectations(file: StudyFile) -> None:
    from studyc.results.database import empty_results  # which imports DuckDB
    from studyc.results.expectations import check_expectation

    with empty_results() as results:
        for name, query in file.study.expect.items():
            with file.findings.reporting(("expect", name)):
                check_expectation(results, query)


def _check_stored(
    study: Study, name: str, datasets: dict[str, Dataset], findings: Findings
) -> None:
    model = study.models[name]
    at = ("models", name, "activations")
    widths = {}
    tasks = study.tasks_of(name)
    by_task = isinstance(model.activations, dict)
    for task in tasks if by_task or len(tasks) == 1 else ():
        if task in datasets and (path := Path(str(model.stored_for(task)))).is_file():
            with findings.reporting((*at, task) if by_task else at):
                shapes = checked_shapes(path, datasets[task].source_rows)
                check_layers(study, name, sorted(map(int, shapes)), findings)
                read = {int(layer): shape[1] for layer, shape in shapes.items()}
                widths[task] = {layer: read.get(layer) for layer in model.layers or read}
                if widths[task] != widths[first := next(iter(widths))]:
                    message = f"{path} has other layers or widths than the file of `{first}`"
                    raise UserError(
                        message, "store every task's from one model, at the same layers"
                    )


def check_layers(study: Study, model: str, available: list[int], findings: Findings) -> None:
    for index, layer in enumerate(study.models[model].layers or ()):
        if layer not in available:
            contiguous = available == list(range(len(available)))
            choices = (
                f"0 to {available[-1]}"
                if contiguous and available[1:]
                else listing(available, limit=12)
            )
            hint = f"its layers are {choices}; layer L is the output of block L, from 0"
            findings.error(
                ("models", model, "layers", index), f"`{model}` has no layer {layer}", hint
            )
    _check_edited_layers(study, model, study.models[model].layers or available, findings)


def _check_edited_layers(study: Study, model: str, read: Sequence[int], findings: Findings) -> None:
    for name, intervention in study.interventions.items():
        for layer in set(intervention.layers_changed(study, model)) - set(read):
            hint = "an intervention edits only layers that its models read"
            findings.error(
                ("interventions", name, "layers"), f"`{model}` reads no layer {layer}", hint
            )

"""Resolves each model of a study to exact files, layers and a precision."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from studyc.core.sites import Extent, Site, part_of
from studyc.errors import UserError, suggest
from studyc.models.adapters import locate
from studyc.models.checkpoints import Checkpoint, Unreachable, Weights
from studyc.models.stored import StoredActivations, open_stored
from studyc.planning.abilities import check_abilities
from studyc.planning.checking import CheckedStudy, check_layers
from studyc.spec.analyses import Scoped
from studyc.spec.conversations import Classifier
from studyc.spec.diagnostics import KeyPath
from studyc.spec.sizes import check_cells
from studyc.steps.scorers import Label
from studyc.steps.synthetic import RandomCode


@dataclass(frozen=True)
class ResolvedModel:
    """One checkpoint of a model, one file of activations, or a random code."""

    name: str
    label: str
    """The name in results: `model@revision` in a sweep."""
    layers: tuple[int, ...]
    origin: Weights | StoredActivations | RandomCode
    reachable: bool = True
    files: Mapping[str, StoredActivations] = field(default_factory=dict, compare=False)
    """Stored activations by task. `origin` is the first."""
    labels: Mapping[Classifier, Label] = field(default_factory=dict, compare=False)
    """For each measure of its tasks that is a classifier's."""

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.origin, Weights) and self.origin.checkpoint.answers_with_labels

    @property
    def extents(self) -> Mapping[str, Extent]:
        if isinstance(self.origin, Weights):
            return self.origin.checkpoint.extents
        return {"residual": Extent(1, self.origin.width)}

    @property
    def is_encoder(self) -> bool:
        return isinstance(self.origin, Weights) and self.origin.checkpoint.is_encoder

    def sites_of(self, analysis: Scoped) -> list[Site]:
        return analysis.sites_among(self.layers, self.extents)

    def width_at(self, site: str = "residual") -> int:
        """0 if it is not known."""
        return self.extents.get(part_of(site), Extent(1, 0)).width


def resolve_models(
    checked: CheckedStudy, *, trusted: bool, must_reach: bool
) -> list[ResolvedModel]:
    study = checked.study
    findings = checked.file.findings
    models = []
    for name, model in study.models.items():
        for revision in model.revision or (None,) if study.tasks_of(name) else ():
            label = f"{name}@{revision}" if len(model.revision) > 1 else name
            at: KeyPath = ("models", name, "source" if model.source else "activations")
            try:
                resolved = _resolve(checked, name, revision, trusted)
            except UserError as error:
                if must_reach or not isinstance(error, Unreachable):
                    findings.error(at, error.message, error.hint)
                    continue
                uncounted = "" if model.layers else "; its cells are not counted without `layers`"
                findings.warn(at, error.message + uncounted, error.hint)
                resolved = _stand_in(name, str(model.source), model.layers or (), model.dtype)
            models.append(replace(resolved, label=label))
    findings.raise_errors()
    check_cells(study, findings, {each.name: (each.layers, each.extents) for each in models})
    return models


def _resolve(
    checked: CheckedStudy, name: str, revision: str | None, trusted: bool
) -> ResolvedModel:
    model = checked.study.models[name]
    if model.synthetic is not None:
        return ResolvedModel(
            name, name, (0,), RandomCode(model.synthetic.width, checked.study.seed)
        )
    if model.source is None:
        files = {
            task: open_stored(Path(str(model.stored_for(task))), checked.datasets[task].source_rows)
            for task in checked.study.tasks_of(name)
        }
        first = next(iter(files.values()))
        return ResolvedModel(name, name, model.layers or tuple(first.names), first, files=files)

    path = checked.file.resolve(model.source)
    checkpoint = locate(path if path.exists() else model.source, revision, trusted=trusted)
    for task in sorted(set(checked.study.tasks_of(name)) & set(checked.streams)):
        if need := checked.streams[task].why_unreadable(checkpoint):
            message = (
                f"`{name}` cannot read the {checked.study.tasks[task].examples.noun} of `{task}`"
            )
            raise UserError(message, f"{need}; `tasks` keeps a model from a task")
    every = list(range(checkpoint.n_layers))
    check_layers(checked.study, name, every, checked.file.findings)
    check_abilities(checked, name, checkpoint)
    # Half precision moves small effects by as much as their size, on any device.
    dtype = "float32" if model.dtype == "auto" else model.dtype
    weights = Weights(checkpoint, dtype, checked.study.seed if model.untrained else None)
    labels = {}
    for task in checked.study.tasks_of(name):
        for key, measure in checked.study.tasks[task].measures.items():
            if isinstance(measure, Classifier):
                with checked.file.findings.reporting(("tasks", task, "measures", key)):
                    labels[measure] = _label(measure, checked, trusted)
    return ResolvedModel(name, name, model.layers or tuple(every), weights, labels=labels)


def _label(measure: Classifier, checked: CheckedStudy, trusted: bool) -> Label:
    path = checked.file.resolve(measure.classifier)
    checkpoint = locate(path if path.exists() else measure.classifier, trusted=trusted)
    labels = [label.casefold() for label in checkpoint.labels]
    if not labels:
        hint = "name one that was saved as a `...ForSequenceClassification`"
        raise UserError(f"`{measure.classifier}` has no classification head", hint)
    if measure.label.casefold() not in labels:
        message = f"`{measure.classifier}` has no label `{measure.label}`"
        raise UserError(message, suggest(measure.label, checkpoint.labels, "labels"))
    return Label(checkpoint, labels.index(measure.label.casefold()))


def _stand_in(name: str, source: str, layers: tuple[int, ...], dtype: str) -> ResolvedModel:
    """Lets `plan` count the steps of a model that it cannot reach."""
    unknown = Checkpoint("", source=source)
    return ResolvedModel(name, name, layers, Weights(unknown, dtype), reachable=False)

"""Resolves each model of a study to exact files, layers and a precision."""

from dataclasses import dataclass, replace
from pathlib import Path

from studyc.errors import UserError
from studyc.models.adapters import locate
from studyc.models.checkpoints import Checkpoint, Unreachable, Weights
from studyc.models.devices import Hardware
from studyc.models.stored import StoredActivations, open_stored
from studyc.planning.checking import CheckedStudy, check_layers
from studyc.spec.diagnostics import KeyPath
from studyc.spec.sizes import check_cells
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

    @property
    def width(self) -> int:
        origin = self.origin
        return origin.checkpoint.width if isinstance(origin, Weights) else origin.width


def resolve_models(
    checked: CheckedStudy, hardware: Hardware, *, trusted: bool, must_reach: bool
) -> list[ResolvedModel]:
    study, findings = checked.study, checked.file.findings
    models = []
    for name, model in study.models.items():
        for revision in model.revision or (None,) if study.tasks_of(name) else ():
            label = f"{name}@{revision}" if len(model.revision) > 1 else name
            at: KeyPath = ("models", name, "source" if model.source else "activations")
            try:
                resolved = _resolve(checked, name, revision, hardware, trusted)
            except UserError as error:
                if must_reach or not isinstance(error, Unreachable):
                    findings.error(at, error.message, error.hint)
                    continue
                uncounted = "" if model.layers else "; its cells are not counted without `layers`"
                findings.warn(at, error.message + uncounted, error.hint)
                resolved = _stand_in(name, str(model.source), model.layers or (), model.dtype)
            models.append(replace(resolved, label=label))
    findings.raise_errors()
    check_cells(study, findings, {resolved.name: resolved.layers for resolved in models})
    return models


def _resolve(
    checked: CheckedStudy, name: str, revision: str | None, hardware: Hardware, trusted: bool
) -> ResolvedModel:
    model = checked.study.models[name]
    if model.synthetic is not None:
        return ResolvedModel(
            name, name, (0,), RandomCode(model.synthetic.width, checked.study.seed)
        )
    if model.source is None:
        dataset = checked.datasets[checked.study.tasks_of(name)[0]]
        stored = open_stored(Path(str(model.activations)), dataset.source_rows)
        return ResolvedModel(name, name, model.layers or tuple(stored.names), stored)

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
    dtype = hardware.dtype(model.dtype, checkpoint.saved_dtype)
    return ResolvedModel(name, name, model.layers or tuple(every), Weights(checkpoint, dtype))


def _stand_in(name: str, source: str, layers: tuple[int, ...], dtype: str) -> ResolvedModel:
    """Lets `plan` count the steps of a model that it cannot reach."""
    unknown = Checkpoint("", source=source)
    return ResolvedModel(name, name, layers, Weights(unknown, dtype), reachable=False)

"""Holds a study to the limits on its size, before anything of that size is built."""

from collections.abc import Iterator, Mapping, Sequence

from studyc.spec import limits
from studyc.spec.diagnostics import Findings
from studyc.spec.probes import CentroidProbe, Probe, TprProbe
from studyc.spec.study import Study


def check_counts(study: Study, findings: Findings) -> None:
    for section in ("models", "tasks", "probes", "interventions"):
        with findings.stopping((section,)):
            limits.NAMES.check(len(getattr(study, section)), "the study")
    for name, task in study.tasks.items():
        with findings.stopping(("tasks", name)):
            limits.NAMES.check(len(task.prompt), f"`{name}`")
            limits.DEFINITIONS.check(len(task.concepts) + len(task.examples.columns), f"`{name}`")
    for name, probe in study.probes.items():
        with findings.stopping(("probes", name)):
            limits.SWEEP.check(probe.n_points if isinstance(probe, TprProbe) else 1, f"`{name}`")


def check_cells(
    study: Study, findings: Findings, layers: Mapping[str, Sequence[int]] | None = None
) -> None:
    """Until the models' `layers` are known, one that reads `all` counts as having one."""
    total = 0
    for name, probe in study.probes.items():
        with findings.stopping(("probes", name)):
            for count in _cells_by_pair(study, probe, layers or {}):
                limits.CELLS.check(total := total + count, "the study")


def _cells_by_pair(
    study: Study, probe: Probe, layers: Mapping[str, Sequence[int]]
) -> Iterator[int]:
    each = probe.n_points if isinstance(probe, TprProbe) else 1
    each *= len(probe.settings) if isinstance(probe, CentroidProbe) else 1
    for key, name in study.pairs_of(probe):
        model, task = study.models[key], study.tasks[name]
        read = layers.get(key, model.layers)
        places = max(1, len(task.prompt)) * len(task.read_at) if model.source else 1
        count = each * places * max(1, len(model.revision)) * len(study.concepts_of(probe, name))
        yield count * (len(probe.among(read)) if read else 1)

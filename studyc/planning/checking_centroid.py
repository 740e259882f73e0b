"""Warns of the published verdicts that a study forces or weakens, whatever the model does."""

import numpy as np

from studyc.errors import listing
from studyc.methods.cells import form_cell, is_function_of
from studyc.methods.shapes import N_FEATURES, has_few_turns
from studyc.spec.diagnostics import Findings
from studyc.spec.probes import CentroidProbe
from studyc.spec.study import Study
from studyc.steps.cautions import ANSWER_CAUTION
from studyc.tasks.dataset import Dataset


def check_centroid_probes(study: Study, datasets: dict[str, Dataset], findings: Findings) -> None:
    for name, probe in study.probes.items():
        if isinstance(probe, CentroidProbe) and "answer" in probe.settings:
            findings.warn(
                ("probes", name, "settings", probe.settings.index("answer")),
                ANSWER_CAUTION,
                "trust only what `raw` finds too",
            )
    for task, dataset in datasets.items():
        for concept in dataset.concepts:
            probes = [p for p in study.probes_of(task, concept) if isinstance(p, CentroidProbe)]
            if claims := {claim for probe in probes for claim in probe.tested} - {"decodability"}:
                _check_concept(study, task, concept, dataset, "ownership" in claims, findings)


def _check_concept(
    study: Study, task: str, name: str, dataset: Dataset, owns: bool, findings: Findings
) -> None:
    concept, coding = study.tasks[task].concepts[name], dataset.concepts[name]
    thresholds, at = study.thresholds_of(task), ("tasks", task, "concepts", name)
    subject = study.naming(task, name)
    cell = form_cell(coding.codes, np.arange(len(coding.codes)), thresholds.min_examples_per_value)
    count = len(cell.values)
    if count < 2:
        return

    related = concept.related if owns else ()
    if settling := [
        r for r in related if is_function_of(cell.example_codes, dataset.concepts[r].codes)
    ]:
        findings.warn(
            (*at, "related"),
            f"{subject} is a function of {listing(f'`{other}`' for other in settling)}, "
            "so no model can be found to own it",
        )
    if coding.positions is None:
        return
    if thresholds.period_min_values <= count <= max(N_FEATURES.values()):
        message = f"{subject} has {count} values, and a ribbon can pass through any so few"
        findings.warn(at, message, "read `strict_shape`, or give it more values")
    if long := [period for period in concept.periods if has_few_turns(count, period, closes=True)]:
        message = f"{subject} has {count} values, under two turns of the period {long[0]:g}"
        findings.warn((*at, "periods"), message, "a smooth curve can imitate that; add values")

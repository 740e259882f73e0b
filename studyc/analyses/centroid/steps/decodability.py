"""Stage 1. The missing cells of a layer are computed together, from the same shuffles."""

from collections.abc import Iterator, Sequence
from typing import Self

from studyc.core.arrays import leading_axes
from studyc.core.cells import CellRows, first_conflict
from studyc.core.steps import Artifact, Context, Cost, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.steps.views import CellData

from ..methods.decodability import CentroidSubspace, RankRule, fit_probes
from . import effort, memory

_NULL_DIRECTIONS_KEPT = 10  # past the rank, for a figure to show where the spectrum sinks


class Decodability(Step):
    kind = "decodability"
    version = 2

    data: CellData
    rule: RankRule
    seed: int

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        testable = {}
        for step in steps:
            cell = step.data.form(context)
            if reason := why_untestable(step.data, cell, context):
                yield step, Artifact(tables={"decodability": [_sizes(cell)]}, reason=reason)
            else:
                testable[step] = cell
        if not testable:
            return
        first = steps[0]
        probes = fit_probes(
            first.data.view.matrix(context),
            [cell.row_codes for cell in testable.values()],
            first.rule,
            seed=first.seed,
            device=context.device,
            advance=lambda share: context.advance(share * len(testable)),
        )
        for (step, cell), probe in zip(testable.items(), probes, strict=True):
            yield step, _describe(probe, cell, step.data.values(context, cell)[0])

    def work(self, sizes: DataSizes) -> Work:
        return effort.of_rank_tests([effort.n_values(self.data)], self.rule.permutations, sizes)

    def cost(self, examples: int, width: int) -> Cost:
        rank = min(effort.n_values(self.data), width)
        disk = 2 * 8 * width * rank  # the basis is cached and exported
        return Cost(disk_at_most=disk, memory=memory.of_rank_test(self.data, examples, width))


def why_untestable(data: CellData, cell: CellRows, context: Context) -> str | None:
    if reason := context.read(data.view.selection).reason:
        return reason
    if cell.conflict is not None:
        concept = context.read(data.concept)
        codes = concept.arrays["codes"][list(cell.conflict)]
        first, second = (concept.tables["concept_values"][code]["value"] for code in codes)
        return (
            "the tokens up to this position do not determine the concept: "
            f"one activation has both the values {first} and {second}"
        )
    if len(cell.values) < 2:
        return f"fewer than two values have {data.min_examples_per_value} kept examples"
    if data.view.unembedding is not None:
        tokens = context.read(data.view.unembedding).arrays["index"]
        if first_conflict(tokens[cell.examples], data.view.row_of(context)[cell.examples]):
            return "the tokens up to this position do not determine the answer token to remove"
    if len(cell.rows) == len(cell.values):
        return "each value has one distinct activation, so shuffling the values tests nothing"
    return None


def _sizes(cell: CellRows) -> Row:
    counts = cell.counts
    return {
        "n_examples": len(cell.examples),
        "n_rows": len(cell.rows),
        "n_values": len(cell.values),
        "n_clashing": cell.n_clashing,
        "imbalance": counts.max() / counts.min() if len(counts) and counts.min() else None,
    }


def _describe(probe: CentroidSubspace, cell: CellRows, labels: list[str]) -> Artifact:
    shown = min(len(probe.spectrum), probe.rank + _NULL_DIRECTIONS_KEPT)
    spectrum = [
        {"direction": j + 1, "variance": probe.spectrum[j], "null_variance": probe.null[j]}
        for j in range(shown)
    ]
    points = zip(labels, cell.counts, leading_axes(probe.centroids), strict=True)
    centroids = [
        {"step": step, "value": label, "n_rows": count, **axes}
        for step, (label, count, axes) in enumerate(points)
    ]
    tables = {
        "decodability": [_sizes(cell) | {"probe_rank": probe.rank}],
        "spectra": spectrum,
        "centroids": centroids if probe.rank else [],
    }
    reason = None if probe.rank else "the centroids vary no more than under shuffled values"
    return Artifact({"basis": probe.basis, "mean": probe.mean}, tables, reason)

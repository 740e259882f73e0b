"""Sums a search and its circuits up as rows, and states the evidence that a circuit is faithful."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from studyc.core.arrays import Floats
from studyc.core.steps import Artifact, Context, Cost, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.stats.comparisons import LEVEL
from studyc.stats.effects import rounding_of
from studyc.stats.intervals import Estimate, columns_of, count_units, mean_of, means_over_units
from studyc.stats.verdicts import Evidence, judge
from studyc.steps.held_out import Mask, UnseenExamples
from studyc.steps.judging import SignificantSite, evidence_table, sites_table

from ..methods.faithfulness import MIB_SHARES, Yardstick, area
from ..methods.pools import selection_shares
from .candidates import Ranking, Size
from .pairs import CircuitPairs
from .running import CheckEdges, TestCircuits, has_areas
from .search import ScoreEdges

_MOST_LISTED = 50_000
_RESAMPLES = 500  # among so many edges, Bonferroni's bound decides and not the bootstrap's tail
_NO_GAP = "the counterfactual does not change the measure, so there is nothing to explain"
_NOT_HELD_OUT = "the circuit was tested on the examples that it was searched on"


class CircuitResults(Step):
    kind = "circuit_results"

    pairs: CircuitPairs
    search: ScoreEdges
    checks: CheckEdges
    test: TestCircuits
    sizes: tuple[Size, ...]
    n_random: int
    measure: str
    tolerance: float
    effect_level: float
    dtype: str

    def compute(self, context: Context) -> Artifact:
        if reason := context.read(self.search).reason:
            tables = evidence_table([Evidence("faithful", obstacle=reason)])
            return Artifact(tables=tables | {"circuit_searches": [{"reason": reason}]})
        results = _Results(self, context)
        evidence = {count: results.evidence(count) for count in results.counts}
        # The whole graph is faithful by construction.
        claimed = [each for count, each in evidence.items() if count < len(results.ranking.scores)]
        claimed = claimed or [Evidence("faithful", obstacle="no size is less than the whole graph")]
        site = judge(claimed).evidence.labels.get("site")
        named = (count for count, each in evidence.items() if each.labels.get("site") == site)
        reported = next(named, results.counts[-1])
        tables = {
            "edges": (edges := list(results.edge_rows(reported))),
            "circuits": list(results.circuit_rows(reported)),
            "circuit_searches": [results.search_row() | {"n_listed": len(edges)}],
        }
        significant = (
            SignificantSite(
                {"site": " → ".join(filter(None, (e["source"], e.get("target"))))},
                e["score"],
                bool(e["in_circuit"]),
                results.gap_sign,
            )
            for e in edges
            if e["significant"]
        )
        return Artifact(
            tables=tables | evidence_table(claimed) | sites_table("faithful", significant)
        )

    def work(self, sizes: DataSizes) -> Work:
        return Work(seconds=4)

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(disk_at_most=300 * _MOST_LISTED)


class _Results:
    def __init__(self, step: CircuitResults, context: Context) -> None:
        self._step = step
        search = context.read(step.search)
        self.ranking = Ranking.of(search)
        self._order = self.ranking.by_size
        self.counts = sorted(set(map(self.ranking.count, step.sizes)))
        self._observations = search.arrays["observations"]
        self._checks = context.read(step.checks)
        self.gap_sign = self._checks.row("_gap")["sign"]
        self._values = context.read(step.test).arrays
        self._pairs = context.read(step.pairs)
        self._is_kept = self._pairs.arrays["is_kept"]
        pools = np.arange(len(self._observations))
        self._means = means_over_units(
            self._observations, pools, false_rate=step.effect_level, resamples=_RESAMPLES
        )
        rounding = rounding_of(step.measure, step.dtype, self._values["model"].mean())
        self._is_significant = self._means.significant & (np.abs(self.ranking.scores) > rounding)

    def evidence(self, count: int) -> Evidence:
        step = self._step
        noun = "node" if self.ranking.is_of_nodes else "edge"
        labels = {"site": f"{count:,} {noun}{'s' * (count != 1)}"}

        def weigh(among: Mask) -> Evidence:
            yardstick = self._yardstick(among)
            if not yardstick.has_gap:
                return Evidence("faithful", obstacle=_NO_GAP)
            values = self._values[f"circuit {count}"][among]
            comparisons = yardstick.comparisons(
                values,
                self._random(count)[:, among],
                sign=self.gap_sign,
                tolerance=step.tolerance,
                measure=step.measure,
            )
            estimate = yardstick.faithfulness(values)
            return Evidence(
                "faithful", "faithfulness", estimate, count_units(yardstick.units), comparisons
            )

        arrays = self._pairs.arrays
        n_seen = self._pairs.row("_test")["n_seen"]
        test = UnseenExamples(arrays["tested"], arrays["tested_units"], self._is_kept, n_seen)
        evidence = test.evidence("faithful", weigh)
        # Of the circuits that pass, the smallest is reported, and else the most faithful.
        distance = abs(evidence.estimate.value - 1) if evidence.estimate else 0
        strength = 1 / count if evidence.p_value <= LEVEL else -distance
        doubt = _NOT_HELD_OUT if step.pairs.held_out is None else None
        return replace(evidence, strength=strength, doubt=doubt, labels=labels)

    def edge_rows(self, reported: int) -> Iterator[Row]:
        ranking, graph = self.ranking, self.ranking.graph
        selected = selection_shares(self._observations, reported)
        is_in = ranking.circuit(self._order[:reported])
        targets, sources = graph.ends
        if ranking.is_of_nodes:
            is_in = np.isin(np.arange(1, graph.n_sources), sources[is_in])
        checks = self._checks.arrays
        for rank, index in enumerate(self._order[: max(_MOST_LISTED, reported)].tolist(), start=1):
            row: Row = (
                {"source": graph.source_names[index + 1]}
                if ranking.is_of_nodes
                else {
                    "source": graph.source_names[sources[index]],
                    "target": graph.target_names[targets[index]],
                }
            )
            row |= dict(zip(("score", "low", "high"), self._means.estimate(index), strict=True))
            row |= {"significant": self._is_significant[index], "selected": selected[index]}
            if (patched := checks.get(f"without {index}")) is not None:
                row |= columns_of("exact", mean_of(patched - checks["model"], checks["units"]))
            yield row | {"rank": rank, "in_circuit": is_in[index]}

    def circuit_rows(self, reported: int) -> Iterator[Row]:
        for count in self.counts:
            circuit = self.ranking.circuit(self._order[:count])
            row: Row = {
                "size": count,
                "share": count / len(self._order),
                "reported": count == reported,
            }
            row |= {"n_edges": circuit.sum(), "n_nodes": self.ranking.graph.count_nodes(circuit)}
            for prefix, values in (
                ("", self._values[f"circuit {count}"]),
                ("random_", self._random(count).mean(axis=0)),
                ("complement_", self._values[f"complement {count}"]),
            ):
                figures = (values[self._is_kept].mean(), *(self._faithfulness(values) or ()))
                names = (prefix + name for name in ("value", "faithfulness", "low", "high"))
                row |= dict(zip(names, figures, strict=False))
            yield row

    def search_row(self) -> Row:
        yardstick = self._yardstick(self._is_kept)
        row = asdict(self.ranking.graph) | {
            "n_candidates": len(self._order),
            "n_significant": self._is_significant.sum(),
            "n_searched": len(self._pairs.arrays["searched"]),
            "n_tested": self._is_kept.sum(),
            "model_value": yardstick.model.mean(),
            "empty_value": yardstick.empty.mean(),
            "gap_sign": self.gap_sign,
            "reason": None if yardstick.has_gap else _NO_GAP,
        }
        return row | self._areas() if yardstick.has_gap and has_areas(self._step.sizes) else row

    def _areas(self) -> Row:
        yardstick = self._yardstick(self._is_kept)
        counts = list(map(self.ranking.count, MIB_SHARES))

        def curves(name: str) -> Floats:
            """(examples, shares), as multiples of the mean gap."""
            values = np.stack(
                [self._values[f"{name} {count}"][self._is_kept] for count in counts], 1
            )
            return np.asarray((values - yardstick.empty[:, None]) / yardstick.gaps.mean())

        def distance(name: str) -> float:
            return float(area(np.abs(1 - curves(name).mean(axis=0))))

        randoms = [f"random {draw}" for draw in range(self._step.n_random)]
        ratio = yardstick.faithfulness(
            yardstick.empty + yardstick.gaps.mean() * area(curves("helpful"))
        )
        return columns_of("cpr", ratio) | {
            "cmd": distance("circuit"),
            "random_cmd": np.mean(list(map(distance, randoms))),
            "random_cpr": np.mean([area(curves(name)) for name in randoms]),
        }

    def _faithfulness(self, values: Floats) -> Estimate | None:
        yardstick = self._yardstick(self._is_kept)
        return yardstick.faithfulness(values[self._is_kept]) if yardstick.has_gap else None

    def _random(self, count: int) -> Floats:
        return np.stack([self._values[f"random {n} {count}"] for n in range(self._step.n_random)])

    def _yardstick(self, among: Mask) -> Yardstick:
        units = self._pairs.arrays["tested_units"]
        return Yardstick(self._values["model"][among], self._values["empty"][among], units[among])

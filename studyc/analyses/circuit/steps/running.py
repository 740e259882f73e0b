"""Runs circuits exactly."""

import numpy as np

from studyc.core.arrays import Ints, random_stream
from studyc.core.graph import Circuit
from studyc.core.resuming import Totals, remaining_chunks
from studyc.core.steps import Artifact, Context, Cost, ModelStep
from studyc.core.work import DataSizes, Work

from ..methods.faithfulness import MIB_SHARES
from .candidates import Ranking, Size
from .pairs import MeasuredPairs
from .search import HELD_IN_A_BATCH, ScoreEdges

_PAIRS_CHECKED = 100
_RUNS_BETWEEN_SAVES = 2048  # of a pair under a circuit, on a CPU
_PASSES_OF_A_CIRCUIT = 1.3


class _RunCircuits(ModelStep):
    """Its artifact has, under each circuit's name, the measure on each pair."""

    measured: MeasuredPairs
    search: ScoreEdges

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(disk_at_most=400 * examples, memory={"batch": HELD_IN_A_BATCH})

    def _values(self, circuits: dict[str, Circuit], examples: Ints, context: Context) -> Totals:
        from studyc.models.circuits import checked_wiring, run_circuits

        model = context.model(self.weights)
        wiring = checked_wiring(model)
        whole = np.ones(wiring.graph.n_edges, dtype=bool)
        circuits = {"model": whole, "empty": ~whole, **circuits}
        values = Totals({name: np.zeros(len(examples)) for name in circuits})
        room = _RUNS_BETWEEN_SAVES // len(circuits) if context.device == "cpu" else len(examples)
        for chunk in remaining_chunks(
            {self: values}, range(len(examples)), context, lambda _: 1, room
        ):
            asked = self.measured.asked(examples[chunk].tolist(), context)
            measures = run_circuits(model, wiring, *asked, list(circuits.values()))
            for name, column in zip(circuits, measures.numpy().T, strict=True):
                values[name][chunk] = column
            context.advance(len(chunk) / len(examples))
        return values

    def _work(self, n_pairs: float, n_circuits: float, sizes: DataSizes) -> Work:
        shared, tail = self.measured.tokens_run(sizes)
        passes = 3 + _PASSES_OF_A_CIRCUIT * n_circuits
        return Work(n_pairs * (shared + passes * tail) * sizes.n_layers, n_pairs * n_circuits)


class CheckEdges(_RunCircuits):
    """Patches each of the largest edges alone, on some pairs of the search."""

    kind = "edge_checks"

    count: int
    seed: int

    def compute(self, context: Context) -> Artifact:
        if (search := context.read(self.search)).reason:
            return Artifact(reason=search.reason)
        ranking = Ranking.of(search)
        pairs = context.read(self.measured.pairs).arrays
        drawn = random_stream(self.seed, "checked").permutation(len(pairs["searched"]))
        drawn = np.sort(drawn[:_PAIRS_CHECKED])
        largest = ranking.by_size[: self.count]
        circuits = {f"without {index}": ranking.without(index) for index in largest}
        values = self._values(circuits, pairs["searched"][drawn], context)
        sign = 1 if values["model"].mean() >= values["empty"].mean() else -1
        arrays = {**values, "units": pairs["searched_units"][drawn]}
        return Artifact(arrays, {"_gap": [{"sign": sign}]})

    def work(self, sizes: DataSizes) -> Work:
        n_pairs = min(_PAIRS_CHECKED, self.measured.pairs.expected("searched"))
        return self._work(n_pairs, self.count, sizes)


class TestCircuits(_RunCircuits):
    kind = "circuits"

    checks: CheckEdges
    sizes: tuple[Size, ...]
    n_random: int
    seed: int

    def compute(self, context: Context) -> Artifact:
        if (search := context.read(self.search)).reason:
            return Artifact(reason=search.reason)
        ranking = Ranking.of(search)
        orders = {"circuit": ranking.by_size}
        orders |= {f"random {n}": ranking.random(n, self.seed) for n in range(self.n_random)}
        if has_areas(self.sizes):
            orders["helpful"] = ranking.helpful_first(context.read(self.checks).row("_gap")["sign"])
        circuits: dict[str, Circuit] = {}
        for count in map(ranking.count, self.sizes):
            circuits |= {
                f"{name} {count}": ranking.circuit(o[:count]) for name, o in orders.items()
            }
            circuits[f"complement {count}"] = ranking.complement(orders["circuit"][:count])
        examples = context.read(self.measured.pairs).arrays["tested"]
        return Artifact(self._values(circuits, examples, context))

    def work(self, sizes: DataSizes) -> Work:
        # Small random circuits are empty once they are pruned, and need no pass.
        n_circuits = len(self.sizes) * (2 + has_areas(self.sizes) + 0.6 * self.n_random)
        return self._work(self.measured.pairs.expected("tested"), n_circuits, sizes)


def has_areas(sizes: tuple[Size, ...]) -> bool:
    return set(MIB_SHARES) <= {size for size in sizes if isinstance(size, float)}

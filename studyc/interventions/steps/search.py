"""What one sweep tried on one prompt of one model, and the effects that it measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.steps import Context, Inputs, Row, Step
from studyc.steps.recurrence import Recurrence, Support

from .controls import KEYS
from .damage import DamageRule
from .grid import Grid
from .setup import Setup


class Search(Inputs):
    """One prompt of one model, whole or through one probe."""

    labels: Mapping[str, Any]
    grid: Grid
    exact: Grid | None
    """Under `method: gradient`, the largest effects again."""
    controls: Grid | None
    """Those of an audit, and random sets of sites."""
    probes: tuple[tuple[Step, ...], ...]
    """For each set of sites, those that it goes through."""
    recurrences: tuple[tuple[Recurrence, ...], ...]
    """For each set of sites: of the probe's concept, at each site."""
    support: Support | None
    """The probe's own test of its subspace."""
    is_fitted: bool
    fitted_at: str | None
    """Where the probes were fitted, if that is not where they are used."""
    effect_level: float
    dtype: str
    n_layers: int
    setup: Setup | None
    """Given where text is generated."""
    damage: DamageRule


@dataclass
class Searched:
    """`effects` is (pairs, site sets, positions, measures), and exact wherever it can be."""

    search: Search
    context: Context

    def __post_init__(self) -> None:
        grid = self.search.grid
        context = self.context
        self.pairs = context.read(grid.pairs)
        self.positions = self.pairs.tables["_positions"]
        self.units = self.pairs.arrays["units"]
        self.effects = grid.read("effects", context)
        self.baseline, self.swapped = (grid.read(name, context) for name in ("baseline", "swapped"))
        self.checks: list[Row] = []
        self.is_exact = np.full(self.effects.shape[1:], self.search.labels["method"] == "exact")
        if self.search.exact is not None:
            exact = self.search.exact.read("effects", context)
            self.checks = list(self._checks(exact))
            self.is_exact = np.isfinite(exact).any(axis=0)
            self.effects = np.where(self.is_exact, exact, self.effects)

    def labels(self, trial: int, position: int, measure: int) -> Row:
        return {
            **self.search.labels,
            **self.search.grid.site_sets[trial].labels,
            "position": self.positions[position]["position"],
            "measure": self.search.grid.measures[measure],
        }

    def _checks(self, exact: NDArray[Any]) -> Iterator[Row]:
        for place in zip(*np.nonzero(np.isfinite(exact).any(axis=0)), strict=True):
            labels = self.labels(*place)
            pair = (np.nanmean(each[:, *place], dtype=float) for each in (self.effects, exact))
            yield {key: labels[key] for key in KEYS} | dict(
                zip(("estimate", "exact"), pair, strict=True)
            )

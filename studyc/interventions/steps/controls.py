"""Sets effects beside their controls, pair by pair, and says what the comparison casts doubt on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints
from studyc.core.steps import Row
from studyc.stats.comparisons import Comparison, compare_random, large_effect
from studyc.stats.intervals import Means, means_over_units

from .dissect import PARTS, SPAN, WHOLE
from .site_sets import RANDOM_SET

KEYS = (
    *("intervention", "model", "task", "prompt", "probe", "concept", "widths", "source_layer"),
    *("site", "layer", "position", "measure"),
)
RANDOM = {"random": "random directions", RANDOM_SET: "random sets of sites"}
"""The kinds of control that are drawn several times, each with its name in a finding."""
_JOINED = {
    "read": "a part that the next weights read to one that they ignore",
    "differing": "a part that differs between the prompts to one that never does",
}
_NOT_ADDITIVE = ("accuracy", "kl")
_MOSTLY = 0.5


def draws_of(controls: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The numbered controls of each random kind, stacked along a first axis."""
    draws = {
        kind: [x for name, x in controls.items() if name.rpartition(" ")[0] == kind]
        for kind in RANDOM
    }
    return {kind: np.stack(each) for kind, each in draws.items() if each}


class Controls:
    """`effects` and each of the `controls` are (examples, columns); NaN where nothing was tried."""

    def __init__(
        self,
        effects: NDArray[Any],
        controls: Mapping[str, NDArray[Any]],
        units: Ints,
        *,
        is_natural: bool = False,
    ) -> None:
        """`is_natural` says that what is put in comes from another prompt."""

        def means(values: NDArray[Any]) -> Means:
            return means_over_units(values, units)

        self._draws = draws_of(controls)
        self._own = effects
        self._units = units
        averaged = {kind: _mean_of_draws(draws) for kind, draws in self._draws.items()}
        named = {name: x for name, x in controls.items() if not name.startswith("random")}
        self._means = {
            name: (means(x), means(effects - x)) for name, x in (named | averaged).items()
        }
        self._effects = _averages(effects)
        self._is_natural = is_natural
        sizes = [np.abs(_averages(each)) for draws in self._draws.values() for each in draws]
        self._largest_random = np.max(sizes, axis=0)

        # The parts are orthogonal patches, so an oblique one is compared in that form.
        span = named.get(SPAN, effects)
        joined = np.where(np.isfinite(span), span, effects)
        self._joined = _averages(joined)
        compared = {n: (joined, named[a] + named[b]) for n, (a, b) in PARTS.items() if a in named}
        compared |= {WHOLE: (effects, named[WHOLE])} if WHOLE in named else {}
        self._falls_short = {
            name: means(np.sign(_averages(changed)) * (_MOSTLY * changed - other)).low > 0
            for name, (changed, other) in compared.items()
        }

    def rows(self, column: int, effect: Row) -> Iterator[Row]:
        labels = {key: effect.get(key) for key in (*KEYS, "scale")}
        for name, (control, difference) in self._means.items():
            if control.n_examples[column]:
                figures = control.columns("effect", column) | difference.columns(
                    "difference", column
                )
                yield labels | {"control": name} | figures

    def against_random(
        self, column: int, measure: str, sign: float, *, with_sets: bool
    ) -> Iterator[Comparison]:
        effects = self._own[:, column].astype(float)
        large = large_effect(measure)
        for kind, draws in self._draws.items():
            random = draws[:, :, column].astype(float)
            random = random[np.isfinite(random).any(axis=1)]  # a probe may decline at a random site
            there = np.isfinite(effects) & np.isfinite(random).all(axis=0)
            if there.any() and (with_sets or kind != RANDOM_SET):
                compared = effects[there], random[:, there], self._units[there]
                yield replace(
                    compare_random(RANDOM[kind], *compared, large, sign), is_of_the_place=True
                )

    def verdict(self, column: int, effect: Row, sites: Sequence[Row]) -> tuple[Row, list[str]]:
        """A row of `audits`, and the cautions. `sites` describe those that changed together."""
        row = {key: effect.get(key) for key in (*KEYS, "scale")} | {
            "largest_random": self._largest_random[column],
            "rank": sum(site["rank"] for site in sites) if sites else None,
        }
        for name in ("read_share", "differing_share", "outside_share"):
            shares = [site[name] for site in sites if site.get(name) is not None]
            row[name] = np.mean(shares) if shares else None
        notes = list(self._doubts(column, effect["measure"])) if effect["significant"] else []
        if effect["significant"] and effect["measure"] not in _NOT_ADDITIVE:
            splits = [
                self._falls_short[name][column] for name in PARTS if name in self._falls_short
            ]
            row["illusory"] = any(splits) if splits else None
        if (row["outside_share"] or 0) > _MOSTLY and not self._needs_no_novelty(column):
            share = f"{row['outside_share']:.0%} of the changed activations"
            notes.append(f"{share} lie outside the range of natural ones")
        return row, notes

    def _needs_no_novelty(self, column: int) -> bool:
        """Whether directions in which natural activations differ give most of the effect alone."""
        differing = self._means.get(PARTS["differing"][0]) if self._is_natural else None
        size = self._effects[column]
        return differing is not None and differing[0].mean[column] * size > _MOSTLY * size**2

    def _doubts(self, column: int, measure: str) -> Iterator[str]:
        short = [name for name, falls in self._falls_short.items() if falls[column]]
        for name in [name for name in PARTS if name in short and measure not in _NOT_ADDITIVE][:1]:
            apart = sum(self._means[part][0].mean[column] for part in PARTS[name])
            yield (
                f"the effect may be an illusion: it rests on joining {_JOINED[name]}, "
                f"and apart they give {max(0, apart / self._joined[column]):.0%} of it"
            )
        if WHOLE in short:
            whole = self._means[WHOLE][0].mean[column]
            is_opposed = whole * self._effects[column] < 0
            how = "goes the other way" if is_opposed else "is under half of this effect"
            yield f"changing the whole site gives {whole:.3g}, which {how}"
        if abs(self._effects[column]) <= self._largest_random[column]:
            yield "a random control does as much"


def _mean_of_draws(draws: NDArray[Any]) -> NDArray[Any]:
    """Of those that could be tried."""
    counts = np.isfinite(draws).sum(axis=0)
    return np.where(counts > 0, np.nansum(draws, axis=0) / counts.clip(min=1), np.nan)


def _averages(values: NDArray[Any]) -> Floats:
    return np.asarray(
        np.nansum(values, axis=0, dtype=float) / np.isfinite(values).sum(0).clip(min=1)
    )

"""The centroids' spectrum under shuffled values, for many cells from one pass over the rows.

Shuffling a cell's values is the same as shuffling its rows and cutting them into runs of the
groups' sizes. A run's sum is a difference of running sums, so one shuffle of the rows serves every
cell. A cell that leaves rows out cuts where enough of its own rows have passed, and subtracts
the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from studyc.core.arrays import LEFT_OUT, Floats, Ints

from .threads import map_on_cores

_WORKING_FLOATS = 8_000_000  # the running sums that a core holds at once


@dataclass(frozen=True, eq=False)
class _Grouping:
    """All that a null depends on: which rows take part, and the sizes of the groups."""

    kept: NDArray[np.bool_]
    counts: Ints

    def cuts(self, orders: Ints) -> Ints:
        """Where each group ends in each shuffle of all rows, (shuffles, K)."""
        ends = np.cumsum(self.counts)
        if self.kept.all():
            return np.broadcast_to(ends, (len(orders), len(ends)))
        places = np.flatnonzero(self.kept[orders]).reshape(len(orders), -1)
        cuts = places[:, ends - 1] % len(self.kept) + 1
        cuts[:, -1] = len(self.kept)
        return cuts


def null_spectra(
    x: Floats,
    cells: Sequence[Ints],
    permutations: int,
    rng: np.random.Generator,
    *,
    device: str = "cpu",
    advance: Callable[[float], None] = lambda _: None,
) -> list[Floats]:
    """For each cell, the squared singular values under each shuffle, (shuffles, min(K - 1, d))."""
    groupings, index_of = _distinct_groupings(cells)
    rows = torch.from_numpy(_on_grid(x)).to(device)
    at_once = max(1, _WORKING_FLOATS // (sum(len(g.counts) for g in groupings) * x.shape[1]))
    at_once = min(at_once, max(1, _WORKING_FLOATS // (4 * len(x))))

    def spectra_under(orders: Ints) -> list[Tensor]:
        cuts = [grouping.cuts(orders) for grouping in groupings]
        spectra = []
        for grouping, own, sums in zip(groupings, cuts, _run_sums(rows, orders, cuts), strict=True):
            if not grouping.kept.all():
                sums -= _left_out_sums(rows, orders, grouping, own)
            spectra.append(_spectrum(sums, grouping.counts))
        return spectra

    shuffles = (
        np.stack([rng.permutation(len(x)) for _ in range(min(at_once, permutations - done))])
        for done in range(0, permutations, at_once)
    )
    parts = []
    for part in map_on_cores(spectra_under, shuffles):
        parts.append(part)
        advance(len(part[0]) / permutations)
    joined = [torch.cat(found).double().numpy() for found in zip(*parts, strict=True)]
    return [joined[index] for index in index_of]


def _distinct_groupings(cells: Sequence[Ints]) -> tuple[list[_Grouping], list[int]]:
    groupings: dict[bytes, _Grouping] = {}
    keys = []
    for codes in cells:
        kept = codes != LEFT_OUT
        counts = np.sort(np.bincount(codes[kept]))  # the order of groups changes no spectrum
        keys.append(kept.tobytes() + counts.tobytes())
        groupings.setdefault(keys[-1], _Grouping(kept, counts))
    return list(groupings.values()), [list(groupings).index(key) for key in keys]


def _on_grid(x: Floats) -> NDArray[np.float32]:
    """The centred rows, rounded so that every sum of them is exact in float32.

    Exact sums do not depend on where other cells cut the rows, nor on the device. The rounding
    adds a share of about (N / 2²⁴)² / 5 to the variance: 5e-8 for 8,000 rows.
    """
    snapped = np.empty(x.shape, dtype=np.float32)
    for start in range(0, x.shape[1], 256):  # in strips, to hold no second copy in float64
        strip = x[:, start : start + 256] - x[:, start : start + 256].mean(axis=0)
        # A centred column's positive and negative parts each hold half of its absolute sum.
        largest_sum = np.maximum(np.abs(strip).sum(axis=0) / 2, 1e-30)
        step = 2.0 ** np.ceil(np.log2(largest_sum) - 23)
        snapped[:, start : start + 256] = np.round(strip / step) * step
    return snapped


def _run_sums(rows: Tensor, orders: Ints, cuts: list[Ints]) -> list[Tensor]:
    """For each set of cuts, the sum of the shuffled rows in each run, (shuffles, K, d)."""
    every = np.concatenate(cuts, axis=1)
    by_place = np.argsort(every, axis=1, kind="stable")
    running = _bag_sums(rows, orders, np.take_along_axis(every, by_place, axis=1))
    if len(cuts) == 1:
        return [running]
    running = running.cumsum_(dim=1).flatten(0, 1)
    place_of = np.argsort(by_place, axis=1) + every.shape[1] * np.arange(len(orders))[:, None]
    sums = []
    for places in np.split(place_of, np.cumsum([own.shape[1] for own in cuts[:-1]]), axis=1):
        ends = running[torch.from_numpy(places).to(rows.device)]
        sums.append(torch.diff(ends, dim=1, prepend=torch.zeros_like(ends[:, :1])))
    return sums


def _left_out_sums(rows: Tensor, orders: Ints, grouping: _Grouping, cuts: Ints) -> Tensor:
    others = orders[~grouping.kept[orders]].reshape(len(orders), -1)
    return _bag_sums(rows, others, cuts - np.cumsum(grouping.counts))


def _bag_sums(rows: Tensor, orders: Ints, ends: Ints) -> Tensor:
    """The sums of `rows[orders[s]]` between consecutive `ends[s]`, the last at the very end."""
    offsets = np.append(0, ends + orders.shape[1] * np.arange(len(orders))[:, None])
    picks, starts = (torch.from_numpy(a).to(rows.device) for a in (orders.ravel(), offsets[:-1]))
    return embedding_bag(picks, rows, starts, mode="sum").view(*ends.shape, -1)


def _spectrum(sums: Tensor, counts: Ints) -> Tensor:
    sizes = torch.tensor(counts, dtype=sums.dtype, device=sums.device)[:, None]
    mean = sums.sum(dim=1, keepdim=True) / sizes.sum()
    weighted = sums.addcmul_(sizes, mean, value=-1).mul_((sizes * sizes.sum()).rsqrt())
    n_values, width = sums.shape[1:]
    gram = weighted @ weighted.mT if n_values <= width else weighted.mT @ weighted
    # CUDA solves all but the smallest eigenproblems one at a time, slower than the CPU does.
    eigenvalues: Tensor = torch.linalg.eigvalsh(gram.cpu())
    return eigenvalues.flip(-1)[:, : n_values - 1].clamp(min=0)

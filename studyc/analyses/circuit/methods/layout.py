"""Places the nodes of a circuit for drawing, with a row for each sublayer."""

import numpy as np

from studyc.core.arrays import Floats

_SWEEPS = 6
_STEP = 0.25  # of a node's width, which is the unit across
_HIDDEN, _OVERLAPPING = 10.0, 1000.0


def placed(edges: list[tuple[str, str]]) -> dict[str, tuple[float, float]]:
    """Each node in turn moves to where edges are short, and none passes under another node."""
    names = sorted({node for edge in edges for node in edge})
    ends = np.array([[names.index(node) for node in edge] for edge in dict.fromkeys(edges)])
    rows = np.unique(list(map(_depth, names)), return_inverse=True)[1]
    span = max(10, 1.5 * np.bincount(rows).max())
    slots = np.arange(0, span, _STEP)
    across = np.random.default_rng(0).choice(slots, len(names))
    low, high = rows[ends].T[..., None]
    is_between = (low < rows) & (rows < high)
    progress = (rows - low) / (high - low)

    def costs(tried: Floats) -> Floats:
        """Of some placings, (placings, nodes)."""
        start, stop = (tried[:, end, None] for end in ends.T)
        reach = 0.55 + 0.22 * np.abs(stop - start) / (high - low)  # a flat edge clips a box sooner
        is_hidden = is_between & (
            np.abs(start + progress * (stop - start) - tried[:, None]) < reach
        )
        is_near = (rows == rows[:, None]) & (np.abs(tried[:, None] - tried[..., None]) < 1)
        lengths = 0.1 * np.abs(stop - start).sum(axis=(1, 2))
        faults = _HIDDEN * is_hidden.sum(axis=(1, 2)) + _OVERLAPPING * is_near.sum(axis=(1, 2))
        return np.asarray(lengths + faults)

    for node in [*range(len(names))] * _SWEEPS:
        tried = np.tile(across, (len(slots), 1))
        tried[:, node] = slots
        across = tried[costs(tried).argmin()]
    return dict(
        zip(names, zip((across - across.min()).tolist(), rows.tolist(), strict=True), strict=True)
    )


def _depth(node: str) -> float:
    if node in ("input", "logits"):
        return -1 if node == "input" else float("inf")
    return int(node[1:].partition(".")[0]) + 0.5 * node.startswith("m")

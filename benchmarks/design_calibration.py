"""Counts how often each strict verdict is false, and true, in worlds built as real studies are."""

import argparse
import gc

import numpy as np

from benchmarks.designs import FALSE, GROUNDS, TRUE, draw_ground
from benchmarks.judging import UNPERIODIC, judge_in_turn
from studyc.core.arrays import random_stream

DESIGNS = FALSE | TRUE
# The claim behind each verdict that is counted, and how to tell that it was given.
_VERDICTS = {
    "decodable": ("decodability", lambda row: row["strict_decodable"]),
    "periodic": ("shape", lambda row: row["strict_shape"] not in UNPERIODIC),
    "circle": ("shape", lambda row: row["strict_shape"] == "circle"),
    "helix": ("shape", lambda row: row["strict_shape"] == "helix"),
    "line": ("shape", lambda row: row["strict_shape"] == "line"),
    "own": ("ownership", lambda row: row["strict_ownership"] in ("owned", "shared")),
    "told": ("ownership", lambda row: row["strict_ownership"] not in (None, "undetermined")),
    "owned": ("ownership", lambda row: row["strict_ownership"] == "owned"),
    "inherited": ("ownership", lambda row: row["strict_ownership"] == "inherited"),
    "active": ("causal_use", lambda row: row["strict_causally_active"]),
}


def verdicts(name, ground, count, seed):
    """The rows of `verdicts` for so many worlds of a design."""
    draw, counted = DESIGNS[name]
    claim = _VERDICTS[counted][0]
    options = {"claims": [claim], "ablation_examples": 64}
    if claim != "decodability":
        options["min_examples_per_value"] = 10_000  # which spares the published stages
    if claim == "causal_use" and name in FALSE:
        options["strict_level"] = 0.5  # or few of these would be decodable, and so be ablated
    seeds = (random_stream(seed, name, ground, index) for index in range(count))
    worlds = (draw(draw_ground(ground, rng), rng) for rng in seeds)
    return [found for _, found in judge_in_turn(worlds, **options)]


def is_given(name, row):
    return bool(_VERDICTS[DESIGNS[name][1]][1](row))


def _spare_the_collector():
    """Each model that is loaded makes it walk every object of the libraries."""
    verdicts("a used code, at 1", "synthetic", 1, 0)
    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--grounds", nargs="+", default=GROUNDS, choices=GROUNDS)
    parser.add_argument("--worlds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2026)
    options = parser.parse_args()
    _spare_the_collector()
    for name in (name for name in DESIGNS if any(part in name for part in options.designs)):
        for ground in options.grounds:
            rows = verdicts(name, ground, options.worlds, options.seed)
            counted, line = DESIGNS[name][1], f"{len(rows)} × {name}, on {ground}:"
            line += f" {counted} {np.mean([is_given(name, row) for row in rows]):.1%}"
            if counted == "decodable":
                line += f", published {np.mean([bool(row['decodable']) for row in rows]):.1%}"
            elif counted == "periodic":
                line += f", line {np.mean([row['strict_shape'] == 'line' for row in rows]):.1%}"
            elif counted == "active":
                ablated = [row["strict_causally_active"] is not None for row in rows]
                line += f", ablated {np.mean(ablated):.1%}"
            print(line, flush=True)


if __name__ == "__main__":
    main()

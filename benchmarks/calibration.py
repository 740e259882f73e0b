"""Runs planted worlds through `studyc.run`, and counts how often each rule is right."""

import argparse

import numpy as np

from benchmarks.judging import UNPERIODIC, judge_in_turn
from benchmarks.worlds import CODES, NULLS, SHAPES, draw_world
from studyc.core.arrays import random_stream

PERIOD_TOLERANCE = 0.03


def marks(kind, world, found):
    """What each rule says of a world. Of a null, true is a false find; of the rest, a right one."""
    if kind in NULLS:
        periodic = found["strict_shape"] not in UNPERIODIC
        return {
            "published": found["shape"] not in UNPERIODIC,
            "strict": periodic or bool(found["strict_periods"]),
            "strict shape": periodic,
        }
    if kind in CODES:
        return {
            "published": found["ownership"] == CODES[kind],
            "strict": found["strict_ownership"] == CODES[kind],
            "published inherited": found["ownership"] == "inherited",
            "published none": found["ownership"] is None,
            "strict owned": found["strict_ownership"] == "owned",
        }

    def planted(periods):
        periods = [period for period in periods if period is not None]
        same = len(periods) == len(world.periods)
        return same and np.allclose(periods, world.periods, rtol=PERIOD_TOLERANCE, atol=0)

    name = kind.removeprefix("closed ")
    strict_periods = found["strict_period"], found["strict_second_period"]
    return {
        "published": found["shape"] == name,  # its periods count steps, so they are let off
        "strict": found["strict_shape"] == name
        and planted(strict_periods)
        and planted(found["strict_periods"]),
        "strict name": found["strict_shape"] == name,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=[*NULLS, *SHAPES, *CODES])
    parser.add_argument("--noises", type=float, nargs="+", default=[0.2, 0.6, 1.2])
    parser.add_argument("--worlds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2026)
    options = parser.parse_args()
    for noise in options.noises:
        for kind in options.kinds:
            seeds = (random_stream(options.seed, kind, noise, i) for i in range(options.worlds))
            worlds = (draw_world(kind, noise, rng) for rng in seeds)
            counted = [marks(kind, *pair) for pair in judge_in_turn(worlds)]
            shares = (f"{key} {np.mean([row[key] for row in counted]):.1%}" for key in counted[0])
            print(f"noise {noise}, {len(counted)} × {kind}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()

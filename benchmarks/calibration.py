"""Runs planted worlds through `studyc.run`, and counts how often each rule is right."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import studyc
from benchmarks.worlds import CODES, NULLS, SHAPES, draw_world
from studyc.methods.arrays import draws

PERIOD_TOLERANCE = 0.03
_UNPERIODIC = (None, "line", "smooth", "unordered")
_WORLDS_IN_A_STUDY = 100
# These only divide Tier A from Tier B, and no count here reads the tier.
_THRESHOLDS = {"shape_permutations": 2, "jitter_draws": 2, "jitter_bootstraps": 2}
_VERDICTS = """
SELECT verdicts.*, e.period AS strict_period, e.second_period AS strict_second_period
FROM verdicts LEFT JOIN (FROM strict_shape_evidence WHERE chosen) e USING (cell) ORDER BY cell"""


def judge(worlds, **thresholds):
    """Each world's row of `verdicts`."""
    models, tasks = {}, {}
    with TemporaryDirectory() as name:
        for index, world in enumerate(worlds):
            key, related = f"w{index}", [column for column in world.columns if column != "c"]
            np.savez(Path(name, key), **{"0": world.activations.astype(np.float32)})
            table, header = np.column_stack(list(world.columns.values())), ",".join(world.columns)
            np.savetxt(Path(name, f"{key}.csv"), table, "%d", ",", header=header, comments="")
            concepts = dict.fromkeys(related) | {"c": {"related": related}}
            models[key] = {"activations": f"{key}.npz", "tasks": [key]}
            tasks[key] = {"examples": {"file": f"{key}.csv"}, "concepts": concepts}
        probe = {"type": "centroid", "concepts": ["c"], "diagnostics": False}
        study = {"studyc": 1, "name": "worlds", "models": models, "tasks": tasks}
        study |= {"probes": {"p": probe}, "thresholds": _THRESHOLDS | thresholds}
        Path(name, "study.yaml").write_text(json.dumps(study))
        with patch("studyc.api.running.report"):  # a hundred sections that nobody would read
            run = studyc.run(Path(name, "study.yaml"), out=name, device="cpu")
        return studyc.sql(run.folder, _VERDICTS).records()


def marks(kind, world, found):
    """What each rule says of a world. Of a null, true is a false find; of the rest, a right one."""
    if kind in NULLS:
        periodic = found["strict_shape"] not in _UNPERIODIC
        return {
            "published": found["shape"] not in _UNPERIODIC,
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
            counted = []
            for start in range(0, options.worlds, _WORLDS_IN_A_STUDY):
                some = range(start, min(start + _WORLDS_IN_A_STUDY, options.worlds))
                worlds = [
                    draw_world(kind, noise, draws(options.seed, kind, noise, i)) for i in some
                ]
                counted += [marks(kind, *pair) for pair in zip(worlds, judge(worlds), strict=True)]
            shares = (f"{key} {np.mean([row[key] for row in counted]):.1%}" for key in counted[0])
            print(f"noise {noise}, {len(counted)} × {kind}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()

"""The TPR paper's two baselines at its width of 512, over seeds and lengths of training."""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import studyc

SUMMARY = """
SELECT model, probe, role_dim, accuracy, mean_cosine, gap_r2, adjacent_share FROM trained_summary"""


def study(seed, games):
    def task(boards):
        examples = {"othello": {"games": games + 1512, "boards": boards}}
        return {"examples": examples, "split": {"validation": 512, "test": 1000}}

    code, tpr = {"concept": "board", "width": 512}, {"role_dim": [52, 64], "compare_to": "linear"}
    return {
        "studyc": 1,
        "name": "baselines",
        "seed": seed,
        "models": {name: {"synthetic": code, "tasks": [name]} for name in ("random_coding", "ood")},
        "tasks": {"random_coding": task("played"), "ood": task("independent")},
        "probes": {
            "linear": {"type": "linear", "control": False},
            "tpr": {"type": "tpr", "control": False, **tpr},
        },
        "thresholds": {"max_epochs": 1},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--games", type=int, nargs="+", default=[25_600, 295_699])
    options = parser.parse_args()
    for games in options.games:
        for seed in options.seeds:
            with TemporaryDirectory() as name:
                path = Path(name, "study.yaml")
                path.write_text(json.dumps(study(seed, games)))
                for row in studyc.sql(studyc.run(path, out=name).folder, SUMMARY).records():
                    print(json.dumps({"games": games, "seed": seed, **row}), flush=True)


if __name__ == "__main__":
    main()

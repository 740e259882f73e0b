"""Counts the verdicts of yes that every registered analysis gives, in null and planted worlds."""

import argparse
import gc
import json
import re
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.battery_worlds import DESIGNS, OF_LONG_TEXTS, write_world
from benchmarks.designs import GROUNDS
from studyc.analyses.trained.methods import trees
from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.core.arrays import random_stream
from studyc.core.registry import registered
from studyc.models.devices import choose_hardware

_PAGE = Path(__file__).parents[1] / "docs/calibration.md"
_LABEL = {"concepts": ["label"]}
# A type that is not here runs with its defaults. One that needs a key fails until it is here.
_KEYS = {
    "centroid": _LABEL | {"diagnostics": False},
    "linear": _LABEL,
    "tpr": {"concepts": ["pair"]},
    "mlp": _LABEL | {"hidden": 32},
    "distance": {"rank": 16, "tasks": "trees"},
    "das": {"from": "other", "steps": 30, "learning_rate": 0.03},
    "leace": _LABEL,
    "sae": _LABEL | {"source": "{folder}/autoencoders"},
    "edit": {"probes": ["tpr"], "examples": 100, "relative": True},
    "patch": {"from": "other"},
    "steer": {"concept": "label", "toward": 1},
}
_VARIANTS = {
    "centroid, on 12 values": {"type": "centroid", "concepts": ["ring"], "claims": ["shape"]},
    "linear, mean difference": {"type": "linear", "fit": "mean_difference"},
    "patch, through a probe": {"type": "patch", "through": "linear, mean difference"},
}
_GENERATING = {
    "probes": {"linear, on an outcome": {"type": "linear", "concepts": ["outcome"]}},
    "interventions": {
        "patch, on generated text": _KEYS["patch"] | {"type": "patch", "measure": "correct"},
        "steer, on generated text": _KEYS["steer"] | {"type": "steer", "measure": "says_one"},
    },
}
_POOLING = {
    "linear, every token": _LABEL
    | {"type": "linear", "pool": ["mean", "max", "attention", {"window": 3}]}
    | {"false_positive_rate": 0.3},
    "top_examples": {"type": "top_examples", "sites": "neuron:0"},
}
_ATTENDING = {
    "probes": {
        "attention": {"type": "attention", "to": "noun"},
        "similarity": {"type": "similarity", "layers": [0, 1]},
    },
    "interventions": {
        "knockout": {"type": "knockout", "to": "noun"},
        "patch, into the logits": _KEYS["patch"]
        | {"type": "patch", "sites": "heads", "into": "logits"},
        "circuit": {"type": "circuit", "from": "other"},
    },
}
# These belong to the paper's published columns, which no finding reads.
_THRESHOLDS = {"permutations": 100, "shape_permutations": 2, "jitter_draws": 2}
_THRESHOLDS |= {"jitter_bootstraps": 2, "patching_pairs": 0, "random_controls": 1}
# Shorter trainings suffice for 64 dimensions.
_THRESHOLDS |= {"validate_every": 20, "patience": 2, "max_steps": 200, "ablation_examples": 128}
_THRESHOLDS |= {"pooled_steps": 40}
_short_epochs = patch.object(trees, "_LEAST_STEPS", 20)


def analyses(folder):
    """The sections `probes` and `interventions` of a study that has every registered type."""
    sections = {}
    for section in ("probes", "interventions"):
        kinds = registered(section)
        entries = {
            kind: {"type": kind} for kind in kinds if kind not in _POOLING | _ATTENDING[section]
        }
        entries |= {name: keys for name, keys in _VARIANTS.items() if keys["type"] in kinds}
        sections[section] = {
            name: _KEYS.get(keys["type"], {}) | keys for name, keys in entries.items()
        }
        for keys in sections[section].values():
            if "tasks" in kinds[keys["type"]].model_fields:
                keys.setdefault("tasks", "nouns")
    autoencoders = sections["probes"]["sae"]
    autoencoders["source"] = autoencoders["source"].format(folder=folder)
    return sections


def one_token(study, name):
    if DESIGNS[name].shows_label:
        del study["tasks"]["trees"], study["probes"]["distance"]
        study["interventions"] = {"steer": study["interventions"]["steer"]}
    return study


def pooling(study, name):
    """The same world, with each noun among 2 to 11 tokens that say nothing."""
    design, task = DESIGNS[name], study["tasks"]["nouns"]
    longer = "label" if design.label_is_length else "second"
    columns = {"before": f"'? ' * (1 + (noun + id) % 3 + 5 * {longer})", "after": "' ?' * id"}
    task = task | {"examples": task["examples"] | {"columns": columns}, "read_at": "each"}
    task["unit"] = "noun"  # or the length, which settles a label, would be taken for its unit
    task["prompt"] = f"{{before}}{task['prompt']}{{after}}"
    if design.keep == "correct":  # the model answers from the last token alone
        task["prompt"] = task["prompt"].replace("{after}", "")
    task["split"] = task["split"] | ({} if "given" in task["split"] else {"test": 0.4})
    return study | {"tasks": {"nouns": task}, "probes": _POOLING, "interventions": {}}


def generating(study, name):
    """The same world, in which the model generates its answer.

    The outcome to read is what it says if a code is planted, and else whether it is right.
    """
    task = study["tasks"]["nouns"] | {"generate": {"tokens": 1}}
    task["measures"] = {"says_one": "matches(output, '1')"}
    task["concepts"] = {"label": None, "outcome": "says_one" if name == "Planted" else "correct"}
    study = study | _GENERATING | {"tasks": {"nouns": task}}
    if DESIGNS[name].shows_label:
        study["interventions"] = {n: k for n, k in study["interventions"].items() if "toward" in k}
    return study


def attending(study, name):
    """The same world, in which two heads of four blocks copy the noun to the next token."""
    task = study["tasks"]["nouns"]
    task["split"] = task["split"] | ({} if "given" in task["split"] else {"test": 0.4})
    return study | _ATTENDING | {"tasks": {"nouns": task}}


KINDS = {
    "one token": one_token,
    "generating": generating,
    "pooling": pooling,
    "attending": attending,
}


def designs_of(kind):
    names = (name for name in DESIGNS if kind == "pooling" or name not in OF_LONG_TEXTS)
    return [name for name in names if kind != "attending" or not DESIGNS[name].shows_label]


@_short_epochs
def findings_in(name, ground, index, seed=2026, *, kind="one token", **thresholds):
    """The rows of `findings` for one world of a design."""
    with TemporaryDirectory() as temporary:
        folder, rng = Path(temporary), random_stream(seed, name, ground, index)
        design = replace(DESIGNS[name], copies=kind == "attending")
        study = write_world(folder, design, ground, rng) | analyses(folder)
        study = KINDS[kind](study, name)
        study["thresholds"] = _THRESHOLDS | thresholds
        ready = prepare(read(study), folder, choose_hardware("cpu"))
        compute(ready, ready.plan, "cpu")
        judges = (step for step in ready.plan.steps if step.kind == "findings")
        return [row for step in judges for row in ready.index.read(step).tables["findings"]]


def is_null(name, row):
    """A label in the text can truly be decoded, and truly moves even an untrained model."""
    if row["claim"] == "false_alarms":
        return True
    # Where nearly every label is the same, being right is just saying that one.
    if DESIGNS[name].test_lacks_class and row["concept"] == "outcome":
        return False
    if DESIGNS[name].shows_label or DESIGNS[name].label_is_length:
        return row["claim"] == "beats_text" or row["type"] in ("das", "steer")
    return name != "Planted"


def table(worlds):
    """Each world has its design's name and its findings."""
    counts, passed = defaultdict(int), defaultdict(lambda: defaultdict(int))
    for world in worlds:
        counts[name := world["design"]] += 1
        tested = (row for row in world["findings"] if row["verdict"])
        verdicts = defaultdict(bool)
        for row in tested:
            if name == "Planted" or is_null(name, row):
                analysis = ", ".join(filter(None, (row["analysis"], row.get("pool"))))
                verdicts[analysis, row["claim"]] |= row["verdict"] == "yes"
        for claim, is_yes in verdicts.items():
            passed[claim][name] += is_yes
    lines = [["Analysis", "Claim", *counts], ["---"] * (2 + len(counts))]
    for (analysis, claim), own in passed.items():
        shares = (f"{own[name] / counts[name]:.0%}" if name in own else "" for name in counts)
        lines.append([analysis, f"`{claim}`", *shares])
    lines.append(["Worlds", "", *map(str, counts.values())])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS)
    parser.add_argument("--ground", default="gpt2-pythia", choices=GROUNDS)
    parser.add_argument(
        "--worlds", type=int, nargs=4, default=[100, 30, 20, 10], help=f"of {', '.join(KINDS)}"
    )
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--out", type=Path, default=Path("runs/battery"), help="to resume from")
    parser.add_argument("--write", action="store_true", help="puts the table into the manual")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    def recalled(kind, name, index):
        file = options.out / f"{name} {options.ground} {options.seed} {index} {kind}.json"
        if not file.exists():
            findings = findings_in(name, options.ground, index, options.seed, kind=kind)
            file.write_text(json.dumps({"design": name, "findings": findings}))
            gc.freeze()  # or each model that is loaded makes it walk all of the libraries
        return json.loads(file.read_text())

    for kind, count in zip(KINDS, options.worlds, strict=True):
        designs = [name for name in designs_of(kind) if name in options.designs]
        text = table([recalled(kind, name, i) for i, name in product(range(count), designs)])
        print(text)
        if options.write and count:
            place = rf"(?s)(?<=<!-- {kind} -->\n).*?(?=<!-- /{kind} -->)"
            _PAGE.write_text(re.sub(place, text, _PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()

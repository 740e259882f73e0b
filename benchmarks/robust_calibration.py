"""How often `--robust` names the choice that a finding rests on, and flags a sound finding."""

import argparse
import gc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers

import studyc
from benchmarks.circuit_calibration import built_study

_PROMPTS = "tasks.labels.prompt"
_ABLATION = "interventions.found.with"
_ANSWER, _CONSTANT = 2, 3  # coordinates of the built model's residual stream


def sound(folder, seed):
    """Head 0.0 carries the label under any template, seed and ablation."""
    study = built_study(folder, seed, n_nouns=100)
    study["interventions"] = {"found": {"type": "ablate", "sites": "head:0", "layers": [0]}}
    return study | {"vary": {_PROMPTS: ["? n{noun}_{form} ?"]}}


def one_template(folder, seed):
    """The other template shows another noun, of a label that has nothing to do with the answer."""
    study = sound(folder, seed)
    study["tasks"]["labels"]["examples"]["columns"]["other"] = "(noun // 2 + 50 * (noun % 2)) % 100"
    return study | {"vary": {_PROMPTS: ["n{other}_{form} ?"]}}


def one_ablation(folder, seed):
    """Head 2.0 adds a constant to the answer, which only zero takes away."""
    study = built_study(folder, seed, n_nouns=100)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model").requires_grad_(
        False
    )
    attention = model.model.layers[2].self_attn
    attention.v_proj.weight[0] = attention.o_proj.weight[:, 0] = 0
    attention.v_proj.weight[0, _CONSTANT], attention.o_proj.weight[_ANSWER, 0] = 0.002, 1
    model.save_pretrained(folder / "model")
    task = study["tasks"]["labels"]
    task["examples"] = task["examples"] | {"where": "label == 1"}
    task["counterfactuals"] = {}
    found = {"type": "ablate", "with": "zero", "sites": "head:0", "layers": [2]}
    return study | {"interventions": {"found": found}}


def one_seed(folder, seed):
    """The seed draws one group of nouns, and in all other groups the answers are arbitrary."""
    study = sound(folder, seed) | {"vary": {}}
    n_groups = 10
    lucky = np.random.default_rng(seed).permutation(n_groups)[0]  # as `sample` draws it
    examples = study["tasks"]["labels"]["examples"]
    examples["grid"] = {"group": f"0..{n_groups - 1}", **examples["grid"]}
    examples["columns"] = {"label": f"noun % 2 if group == {lucky} else noun // 2 % 2"}
    examples["sample"] = {"n": 1, "by": "group"}
    return study


WORLDS = {sound: None, one_template: _PROMPTS, one_ablation: _ABLATION, one_seed: "seed"}


def outcome(world, seed):
    """Whether the study says yes, and the keys of the variants that disagree with that."""
    with TemporaryDirectory() as name:
        torch.manual_seed(seed)
        folder = studyc.run(world(Path(name), seed), out=name, robust=True, report=False).folder
        [(verdict,)] = studyc.sql(folder, "SELECT verdict FROM findings").rows
        keys = studyc.sql(folder, "SELECT DISTINCT key FROM robustness WHERE NOT agrees").rows
    gc.freeze()  # or each model that is loaded makes it walk all of the libraries
    return verdict == "yes", {key for (key,) in keys}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=40)
    seeds = range(parser.parse_args().worlds)
    for world, cause in WORLDS.items():
        blamed = [keys for is_found, keys in (outcome(world, seed) for seed in seeds) if is_found]
        named = sum(cause in keys for keys in blamed)
        others = [keys - {cause} for keys in blamed if keys - {cause}]
        print(f"{world.__name__}: {len(blamed)} yeses, {named} flagged with their cause", end="")
        print(f" and {len(others)} with another: {set().union(*others) or ''}", flush=True)

"""How often the audit flags a planted illusion among neurons, and how often a true subspace.

Each world is a built model and one direction, which goes in as an autoencoder of one feature that
is always active. A whole study patches through it.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import studyc

WIDTH, NEURONS, WORDS, LARGE = 32, 128, 40, 10_000
SIGN, CONSTANT, OUTPUT = 0, 1, 2


def unit(vector):
    return vector / np.linalg.norm(vector)


def save_world(folder, rng, *, illusory):
    """Token `tX_S` holds a sign S, which gives the answer, and a word X, which is noise.

    In a true world the MLP carries the sign to the output, along the direction. In the other, the
    sign goes round the MLP, and shows in its neurons only where the output projection is blind.
    """
    down = rng.normal(size=(WIDTH, NEURONS)) / NEURONS**0.5
    down[[SIGN, CONSTANT]] = 0
    inverse, drawn = np.linalg.pinv(down), rng.normal(size=NEURONS)
    ignored, read = unit(drawn - inverse @ down @ drawn), unit(inverse[:, OUTPUT])
    angle = rng.uniform(np.radians(25), np.radians(75))
    mixed = np.cos(angle) * read + np.sin(angle) * ignored
    up = rng.normal(size=(NEURONS, WIDTH)) * rng.uniform(0.005, 0.06)
    up[:, SIGN], up[:, CONSTANT] = ignored if illusory else mixed, 0

    words = ["no", "yes", *(f"t{x}_{s}" for x in range(WORDS) for s in (0, 1))]
    embedding, head = np.zeros((2, len(words), WIDTH))
    embedding[2:, 3:] = np.repeat(rng.normal(size=(WORDS, WIDTH - 3)), 2, axis=0)
    embedding[2:, SIGN] = np.tile([-1, 1], WORDS) * rng.uniform(0.7, 1.3, 2 * WORDS)
    embedding[:, CONSTANT] = LARGE  # so that no change moves what a norm divides by
    head[:2, OUTPUT], head[:2, SIGN] = [-1, 1], np.array([-1, 1]) * illusory
    gate = np.zeros((NEURONS, WIDTH))
    gate[:, CONSTANT] = 20 / LARGE  # always open, so that the neurons are linear

    sizes = {"hidden_size": WIDTH, "intermediate_size": NEURONS, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    weights = {"embed_tokens": embedding, "lm_head": head, "o_proj": 0, "down_proj": down}
    weights |= {"gate_proj": gate, "up_proj": up / 20, "norm": LARGE / WIDTH**0.5}
    for name, weight in model.named_parameters():
        for part in (part for part in weights if name.endswith(f"{part}.weight")):
            weight.copy_(torch.as_tensor(weights[part]))
    inner = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="no"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    model.save_pretrained(folder / "model")
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(folder / "model")
    # A probe never finds a direction exactly.
    save_direction(folder / "direction", unit(mixed + 0.3 * unit(rng.normal(size=NEURONS))))


def save_direction(folder, direction):
    folder.mkdir()
    settings = {"d_in": NEURONS, "d_sae": 1, "hook_name": "blocks.0.mlp.hook_post"}
    (folder / "cfg.json").write_text(json.dumps(settings))
    weights = {"W_enc": direction[:, None], "b_enc": np.zeros(1), "W_dec": direction[None]}
    weights["b_dec"] = -20 * direction
    arrays = {name: np.ascontiguousarray(x, np.float32) for name, x in weights.items()}
    save_file(arrays, folder / "sae_weights.safetensors")


def study_of(folder, seeds):
    """Two worlds for each seed."""
    words, sources = f"0..{WORDS - 1}", {}
    for seed in seeds:
        for kind in ("illusion", "true"):
            path = sources[f"{kind}-{seed}"] = folder / f"{kind}-{seed}"
            save_world(path, np.random.default_rng([seed, len(kind)]), illusory=kind != "true")
    task = {"examples": {"grid": {"x": words, "s": [0, 1]}}, "prompt": "t{x}_{s}", "keep": "all"}
    task |= {"answer": "['no', 'yes'][s]", "foil": "['yes', 'no'][s]", "unit": "none"}
    task |= {"concepts": {"s": {"unit": "none"}}, "split": {"test": 0.5}}
    task["counterfactuals"] = {"other": {"differs_in": "s"}}
    patch = {"type": "patch", "from": "other", "sites": "neurons"}
    return {
        "studyc": 1,
        "name": "illusions",
        "models": {name: {"source": str(path / "model")} for name, path in sources.items()},
        "tasks": {"signs": task},
        "probes": {
            name: {"type": "sae", "source": str(path / "direction"), "models": name}
            for name, path in sources.items()
        },
        "interventions": {name: patch | {"through": name, "models": name} for name in sources},
    }


FLAGS = """
SELECT split_part(model, '-', 1) AS world, count(*) AS worlds, count_if(significant) AS significant,
    count_if(illusory) AS flagged
FROM intervention_effects JOIN audits USING (model) GROUP BY ALL ORDER BY ALL"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    transformers.logging.disable_progress_bar()
    with TemporaryDirectory() as folder:
        study = study_of(Path(folder), range(parser.parse_args().seeds))
        print(
            studyc.sql(studyc.run(study, out=Path(folder, "run"), report=False).folder, FLAGS).df()
        )

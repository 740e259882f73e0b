"""The worlds of the battery: small models and tables of examples, in which the truth is known.

Each example is one token, whose embedding is a noun's activation in one sentence. All labels
belong to nouns and are drawn at random. Only a planted world adds their codes to the embeddings.
"""

import csv
import json
from dataclasses import dataclass

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.numpy import save_file

from benchmarks.designs import draw_ground

WIDTH, SENTENCES, RING = 64, 6, 12
STRENGTH = 0.5
"""A code's radius, over the root-mean-square distance of the activations from their mean.

The ring's is twice that, since its values lie so much closer together.
"""
_LOGIT_DIFFERENCE = 3  # the typical size of the model's preference between its two answers


@dataclass(frozen=True)
class Design:
    strength: float = 0
    keep: str = "all"
    n_layers: int = 1
    is_untrained: bool = False
    shows_label: bool = False
    """Whether a word of the prompt gives the label away."""
    repeats_rows: bool = False
    label_is_length: bool = False
    test_lacks_class: bool = False
    copies: bool = False
    """Whether the model answers a token later, where its first block copies the noun to."""


NULLS = {
    "Random labels": Design(),
    "Untrained": Design(STRENGTH, is_untrained=True),
    "At chance": Design(keep="correct"),
    "Many sites": Design(n_layers=4),
    "Repeated rows": Design(repeats_rows=True),
    "Missing class": Design(test_lacks_class=True),
    "Label in text": Design(is_untrained=True, shows_label=True),
}
OF_LONG_TEXTS = {"Label is length": Design(label_is_length=True)}
DESIGNS = NULLS | OF_LONG_TEXTS | {"Planted": Design(STRENGTH, keep="correct")}


def write_world(folder, design, ground, rng):
    """Writes the examples, the model and its autoencoders, and gives a study without analyses."""
    activations = _activations(ground, rng)
    nouns = _labels(len(activations), design, rng)
    directions = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH))).Q.T
    activations += design.strength * _codes(nouns) @ directions[: 4 + SENTENCES]
    activations += directions[-1]  # a common offset, from which the model knows to answer
    preference = directions[0] / np.sqrt(np.mean((activations @ directions[0]) ** 2))
    readout = np.outer([-1, 1], preference * _LOGIT_DIFFERENCE / 2) + 20 * directions[-1]
    _save_model(folder / "model", activations, readout, design, rng)
    for layer in range(design.n_layers):
        _save_autoencoder(folder / "autoencoders" / str(layer), layer, directions)
    rows = _rows(nouns, design)
    with (folder / "examples.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)

    model = {"source": str(folder / "model"), "layers": "all", "untrained": design.is_untrained}
    seed = int(rng.integers(2**31))
    study = {"studyc": 1, "name": "world", "seed": seed, "models": {"model": model}}
    trees = _task(folder, design)
    nouns = trees | {"examples": trees["examples"] | {"where": "id <= 3"}}
    return study | {"tasks": {"nouns": nouns, "trees": trees}}


def _task(folder, design):
    other = {"set": {"label": "1 - label"}} if design.shows_label else {"differs_in": "label"}
    # Cross-validation is no part of any verdict, and would take most of the time.
    split = {"given": "part"} if design.repeats_rows or design.test_lacks_class else {"folds": 0}
    return {
        "examples": {"file": str(folder / "examples.csv")},
        "prompt": "cue{label} " * design.shows_label + "noun{noun}_{id}" + " ?" * design.copies,
        "answer": "f'answer{label}'",
        "foil": "f'answer{1 - label}'",
        "match": "prefix",
        "keep": design.keep,
        "split": split,
        "counterfactuals": {"other": other},
        "concepts": {
            "label": {"related": ["second"]},
            "second": None,
            "ring": None,
            "pair": {"roles": ["label", "second"]},
        },
    }


def _activations(ground, rng):
    """(nouns, sentences, width) in some random coordinates, at a mean square distance of 1."""
    whole = draw_ground(ground, rng)
    some = whole[:, :SENTENCES, rng.permutation(whole.shape[-1])[:WIDTH]].astype(float)
    return (some - some.mean(axis=(0, 1))) / np.sqrt(some.var(axis=(0, 1)).sum())


def _labels(count, design, rng):
    labels = {name: rng.integers(2, size=count) for name in ("label", "second")}
    labels["ring"] = rng.permutation(count) % RING
    labels["part"] = np.where(np.arange(count) < 0.75 * count, "train", "test")
    if design.test_lacks_class:
        labels["label"] = (rng.random(count) < 0.2) * (labels["part"] == "train") * 1
    # A noun's sentences also stand for the words of one parse tree.
    labels["heads"] = np.array([_random_tree(rng) for _ in range(count)])
    return labels


def _random_tree(rng):
    """Each word's head, counting from 1. The root's is 0."""
    order, heads = rng.permutation(SENTENCES), np.zeros(SENTENCES, dtype=int)
    for rank in range(1, SENTENCES):
        heads[order[rank]] = 1 + order[rng.integers(rank)]
    return heads


def _codes(nouns):
    """A sign for each binary label, a point on the ring, and the path from the tree's root."""
    angles = 2 * np.pi * nouns["ring"] / RING
    of_noun = [2 * nouns["label"] - 1, 2 * nouns["second"] - 1]
    of_noun += [2 * np.cos(angles), 2 * np.sin(angles)]
    paths = np.zeros((len(angles), SENTENCES, SENTENCES))
    for noun, word in np.ndindex(paths.shape[:2]):
        ancestor = word
        while head := nouns["heads"][noun, ancestor]:
            paths[noun, word, ancestor] = 1
            ancestor = head - 1
    return np.dstack([np.column_stack(of_noun)[:, None].repeat(SENTENCES, axis=1), paths])


def _rows(nouns, design):
    count = len(nouns["label"])
    sentences = [(noun, nouns["part"][noun]) for noun in range(count)]
    if design.repeats_rows:  # the test has as many copies of training nouns as new ones, all twice
        sentences += [(noun, "test") for noun in range(count // 4)]
        sentences *= 2
    return [
        {"noun": noun, "part": part, **{k: nouns[k][noun] for k in ("label", "second", "ring")}}
        | {"sentence": sentence, "id": word + 1, "head": nouns["heads"][noun, word]}
        | {"upos": "NOUN", "form": f"word{word}"}
        for sentence, (noun, part) in enumerate(sentences)
        for word in range(SENTENCES)
    ]


def _save_model(folder, activations, readout, design, rng):
    """A single block adds nothing. Several add random functions, so that the sites all differ."""
    words = [f"noun{noun}_{word + 1}" for noun, word in np.ndindex(activations.shape[:2])]
    words += ["answer0", "answer1", "cue0", "cue1", "?"]
    numbers = {word: number for number, word in enumerate(words)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, unk_token="?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(folder)

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2}
    n_layers = 4 if design.copies else design.n_layers
    config = transformers.LlamaConfig(
        vocab_size=len(words), num_hidden_layers=n_layers, initializer_range=0.15, **sizes
    )
    torch.manual_seed(rng.integers(2**31))
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for layer, block in enumerate(model.model.layers):
        block.self_attn.o_proj.weight.zero_()
        block.mlp.down_proj.weight.mul_(1.5**layer * (0 < layer < design.n_layers))
    flat = torch.tensor(activations.reshape(-1, WIDTH) * WIDTH**0.5)
    model.model.embed_tokens.weight[: len(flat)] = flat
    if design.copies:
        attention = model.model.layers[0].self_attn
        attention.q_proj.weight.zero_()
        attention.v_proj.weight[:] = attention.o_proj.weight[:] = torch.eye(WIDTH)
        model.model.embed_tokens.weight[-1] = flat.mean(axis=0)
    # Other tokens differ as much as the answers do, so that a control task is as easy to reach.
    model.lm_head.weight *= np.linalg.norm(readout[1] - readout[0]) / (0.15 * WIDTH * 2**0.5)
    model.lm_head.weight[len(flat) : len(flat) + 2] = torch.tensor(readout / WIDTH**0.5)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)


def _save_autoencoder(folder, layer, directions):
    """Its features are the parts along the directions, and against them."""
    folder.mkdir(parents=True)
    rows = np.vstack([directions, -directions]).astype(np.float32, order="C")
    weights = {"W_enc": rows.T.copy(), "W_dec": rows, "b_enc": 0 * rows[:, 0], "b_dec": 0 * rows[0]}
    save_file(weights, folder / "sae_weights.safetensors")
    sizes = {"d_in": WIDTH, "d_sae": len(rows), "hook_name": f"blocks.{layer}.hook_resid_post"}
    (folder / "cfg.json").write_text(json.dumps(sizes))

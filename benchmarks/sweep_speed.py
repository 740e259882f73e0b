"""A sweep of TPR probes in one pass over the games, against a loop that reruns the model for each.

Before that, the peak memory of a whole run, at some games and at ten times as many.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import studyc
from benchmarks.processes import measured_command
from benchmarks.timing import print_setup, timed
from studyc.core.shipped import shipped
from studyc.othello.games import random_games

MODEL = shipped("studies") / "othello/small-model"
WIDTHS = [8, 16, 24, 32, 40, 48, 56, 64]
BATCH, HELD_OUT = 128, 128


def write_study(folder, games, widths):
    split = {"validation": HELD_OUT, "test": HELD_OUT}
    study = {
        "studyc": 1,
        "name": "sweep",
        "models": {"model": {"source": str(MODEL), "dtype": "float32"}},
        "tasks": {
            "games": {"examples": {"othello": {"games": games + 2 * HELD_OUT}}, "split": split}
        },
        "probes": {"tpr": {"type": "tpr", "role_dim": widths, "filler_dim": 2, "control": False}},
        "thresholds": {"max_epochs": 1, "batch_size": BATCH},
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def plain_probe(blocks, batches, test, layer, role_dim):
    """The paper's formulas under autograd. The model stops at the layer, and nothing validates."""
    every, width = blocks.h, blocks.config.n_embd
    shapes = (role_dim, 2, width), (64, role_dim), (3, 2)
    weights = [(torch.randn(shape) / shape[-1] ** 0.5).requires_grad_() for shape in shapes]
    optimizer = torch.optim.AdamW(weights, 0.01, betas=(0.9, 0.99), weight_decay=0.01)
    binding, roles, fillers = weights

    def logits(tokens):
        with torch.no_grad():
            x = blocks(tokens, use_cache=False).last_hidden_state.flatten(0, 1)
        bound = torch.einsum("rfd,nd->nrf", binding, x)
        return torch.einsum("nsf,cf->ncs", torch.einsum("sr,nrf->nsf", roles, bound), fillers)

    blocks.h = every[: layer + 1]
    for tokens, boards in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits(tokens), boards).backward()
        optimizer.step()
    accuracy = (logits(test[0]).argmax(dim=1) == test[1]).float().mean().item()
    blocks.h = every
    return accuracy


def plain_sweep(games):
    blocks = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).transformer
    blocks.ln_f, rng = torch.nn.Identity(), np.random.default_rng(0)
    test, *batches = (
        (torch.tensor(some.tokens), torch.tensor(some.boards("mover")).flatten(0, 1).long())
        for some in (random_games(BATCH, rng) for _ in range(1 + games // BATCH))
    )
    layers = range(len(blocks.h))
    return [plain_probe(blocks, batches, test, layer, dim) for layer in layers for dim in WIDTHS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=5120)
    games = parser.parse_args().games
    print_setup("transformers")
    for count in (games, 10 * games):
        with TemporaryDirectory() as name:
            study = write_study(Path(name), count, [52])
            seconds, peak = measured_command("run", study, "--out", "run", folder=name)
        print(f"{count:>7,} games: {seconds:.0f} s, peak {peak / 1e6:,.0f} MB", flush=True)

    plain, accuracies = timed(lambda: plain_sweep(games))
    with TemporaryDirectory() as name:
        folder = Path(name)
        ours, _ = timed(
            lambda: studyc.run(write_study(folder, games, WIDTHS), out=folder, device="cpu")
        )
        [(accuracy,)] = studyc.sql(folder, "SELECT avg(accuracy_with_repeats) FROM scores").rows
    print(
        f"{len(accuracies)} probes on {games:,} games: plain loop {plain:.0f} s, "
        f"studyc {ours:.0f} s, {plain / ours:.1f}×; "
        f"mean accuracy {np.mean(accuracies):.1%} and {accuracy:.1%}",
        flush=True,
    )


if __name__ == "__main__":
    main()

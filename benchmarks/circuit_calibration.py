"""How often a false edge is `significant`, in built models whose circuit is known."""

import argparse
import gc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.models.devices import choose_hardware

TRUE_EDGES = {("input", "a0.h0<v>"), ("a0.h0", "a1.h0<v>"), ("a1.h0", "logits")}
_WIDTH, _HEAD = 32, 8
_LABEL, _COPY, _ANSWER, _CONSTANT = range(4)  # the first coordinates of the residual stream
_LARGE = 1000.0  # the constant, so that nothing else changes what a norm divides by


def save_built_model(folder, n_nouns, seed):
    """Head 0.0 copies a noun's label, and head 1.0 turns that copy into the answer.

    Every other head and MLP is random. It reads what else tells the nouns apart, and writes to the
    answer too, so its edges move each example and do nothing on average.
    """
    words = ["no", "yes", "?", *(f"n{noun}_{form}" for noun in range(n_nouns) for form in range(3))]
    inner = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="?"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    sizes = {"hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(
        vocab_size=len(words), num_attention_heads=_WIDTH // _HEAD, initializer_range=0.2, **sizes
    )
    torch.manual_seed(seed)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    embedding = model.model.embed_tokens.weight.mul_(2)
    embedding[3:] += torch.randn(n_nouns, _WIDTH).repeat_interleave(3, 0)  # forms are alike
    embedding[:, : _CONSTANT + 1] = torch.tensor([0, 0, 0, _LARGE])
    embedding[3:, _LABEL] = 2.0 * (torch.arange(n_nouns).repeat_interleave(3) % 2) - 1
    for name, weight in model.model.named_parameters():
        if "norm" in name:
            weight[:] = _LARGE / _WIDTH**0.5
        elif name.endswith(("o_proj.weight", "down_proj.weight")):
            weight.mul_(0.25)[[_LABEL, _COPY, _CONSTANT]] = 0
        elif "proj" in name:
            weight[:, : _CONSTANT + 1] = 0
    for block, reads, writes in zip(
        model.model.layers, (_LABEL, _COPY), (_COPY, _ANSWER), strict=False
    ):
        attention = block.self_attn
        attention.q_proj.weight[:_HEAD] = attention.k_proj.weight[:_HEAD] = 0
        attention.v_proj.weight[:_HEAD] = attention.o_proj.weight[:, :_HEAD] = 0
        attention.v_proj.weight[0, reads] = 1
        attention.o_proj.weight[writes, 0] = 2
    model.lm_head.weight.zero_()[:2, _ANSWER] = torch.tensor([-1.0, 1.0])
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(folder)


def built_study(folder, seed=0, n_nouns=60, **keys):
    save_built_model(folder / "model", n_nouns, seed)
    task = {
        "examples": {
            "grid": {"noun": f"0..{n_nouns - 1}", "form": "0..2"},
            "columns": {"label": "noun % 2"},
        },
        "prompt": "n{noun}_{form} ?",
        "answer": "['no', 'yes'][label]",
        "foil": "['yes', 'no'][label]",
        "unit": "noun",
        "keep": "all",
        "split": {"test": 0.3},
        "counterfactuals": {"other": {"differs_in": "label"}},
    }
    circuit = {"type": "circuit", "from": "other", "sizes": [1, 2, 3, 10]} | keys
    return {
        "studyc": 1,
        "name": "built",
        "seed": seed,
        "models": {"built": {"source": str(folder / "model")}},
        "tasks": {"labels": task},
        "interventions": {"circuit": circuit},
    }


def outcome(seed):
    """Whether any false edge is significant, whether all true ones are, and how many could be."""
    with TemporaryDirectory() as name:
        study = built_study(Path(name), seed, sizes=3) | {"thresholds": {"gradient_checks": 0}}
        ready = prepare(read(study), name, choose_hardware("cpu"))
        compute(ready, ready.plan, "cpu")
        [results] = (step for step in ready.plan.steps if step.kind == "circuit_results")
        edges = ready.index.read(results).tables["edges"]
    significant = {(edge["source"], edge["target"]) for edge in edges if edge["significant"]}
    false = [
        e
        for e in edges
        if (e["source"], e["target"]) not in TRUE_EDGES and e["high"] - e["low"] > 1e-3
    ]
    covered = np.mean([edge["low"] <= 0 <= edge["high"] for edge in false])
    gc.freeze()  # or each model that is loaded makes it walk all of the libraries
    return bool(significant - TRUE_EDGES), significant >= TRUE_EDGES, len(false), covered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)
    false, found, noisy, covered = np.mean(list(map(outcome, seeds)), axis=0)
    print(f"Of {len(seeds)} seeds, {false:.1%} have a false edge, and {found:.1%} all true ones.")
    print(f"{noisy:.0f} false edges vary by example, and {covered:.1%} of their intervals hold 0.")

"""Writes lens.safetensors: a tiny random TransformerLens model, and what that library computes.

The library needs an older transformers than studyc, so run this in an environment of its own, with
transformer-lens 2.16.1 (and datasets 3, pyarrow 17).
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformer_lens import HookedTransformer, HookedTransformerConfig

torch.manual_seed(0)
sizes = {"n_layers": 2, "d_model": 12, "d_head": 4, "n_heads": 3, "d_mlp": 20}
tensors = {"tokens": torch.randint(1, 61, (1, 59))}
for norm in ("LNPre", "LN"):  # with the layer norms folded in, and without
    config = HookedTransformerConfig(
        **sizes, d_vocab=61, n_ctx=59, act_fn="gelu", normalization_type=norm, device="cpu"
    )
    model = HookedTransformer(config).requires_grad_(False)
    for weight in model.parameters():
        weight.normal_(std=0.5)
    logits, cache = model.run_with_cache(tensors["tokens"])
    tensors |= {f"{norm}/state/{key}": value for key, value in model.state_dict().items()}
    tensors[f"{norm}/logits"] = logits
    tensors[f"{norm}/blocks"] = torch.stack([cache["resid_post", layer] for layer in range(2)])
owned = {key: value.contiguous().clone() for key, value in tensors.items()}
save_file(owned, Path(__file__).with_name("lens.safetensors"))

"""The same work through plain hooks, nnsight and TransformerLens.

Each peer runs batches of equal length, so it pays for no padding, under no_grad, without a
key-value cache, and with logits only where they are read.
"""

from collections import defaultdict
from contextlib import ExitStack

import numpy as np
import torch
from transformers import AutoModelForCausalLM


class Peer:
    batch_tokens = 1024

    def forward(self, ids, position, n_logits, layers, change):
        """`layers` at `position`, and the last logits. `change` is (layer, function)."""
        raise NotImplementedError

    def run(self, queries, layers=(), edit=None):
        """Activations by layer, the top token after each context, and the targets' logits."""
        activations = {layer: [None] * len(queries) for layer in layers}
        top, logit = np.zeros(len(queries), dtype=int), np.zeros(len(queries))
        for members in self._batches(queries):
            first = queries[members[0]]
            ids = torch.tensor([queries[i].tokens for i in members], device=self.device)
            change = edit and (edit.site.layer, self._change(edit, members))
            with torch.no_grad():
                found, logits = self.forward(
                    ids, first.positions[0], len(first.scored), layers, change
                )
            targets = torch.tensor([queries[i].targets for i in members], device=self.device)
            picked = logits[:, : targets.shape[1]].gather(2, targets[..., None])
            logit[members] = picked.float().sum(dim=(1, 2)).cpu().numpy()
            if edit is None or edit.predicts:
                top[members] = logits.max(-1).indices[:, 0].cpu().numpy()
            for layer, rows in zip(layers, found, strict=True):
                for index, row in zip(members, rows.float().cpu().numpy(), strict=True):
                    activations[layer][index] = row
        return {layer: np.stack(rows) for layer, rows in activations.items()}, top, logit

    def _batches(self, queries):
        alike = defaultdict(list)
        for index, query in enumerate(queries):
            alike[len(query.context), len(query.tokens)].append(index)
        for (_, length), members in alike.items():
            size = max(1, self.batch_tokens // length)
            yield from (members[i : i + size] for i in range(0, len(members), size))

    def _change(self, edit, members):
        basis = torch.tensor(edit.featurizer.basis, device=self.device)
        wanted = torch.tensor(edit.features[members], device=self.device)
        return lambda h: (h.float() + (wanted - h.float() @ basis) @ basis.T).to(h.dtype)


class Hooks(Peer):
    def __init__(self, source, dtype, device):
        self.device = device
        self.model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype).to(device)

    def forward(self, ids, position, n_logits, layers, change):
        found, blocks = [], self.model.model.layers

        def keep(module, inputs, output):
            found.append(output[:, position].clone())

        def apply(module, inputs, output):
            output[:, position] = change[1](output[:, position])

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(blocks[layer].register_forward_hook(keep))
            if change:
                hooks.enter_context(blocks[change[0]].register_forward_hook(apply))
            logits = self.model(ids, logits_to_keep=n_logits, use_cache=False).logits
        return found, logits


class Nnsight(Peer):
    def __init__(self, source, dtype, device):
        from nnsight import TransformersModel

        self.device = device
        self.model = TransformersModel(source, dispatch=True, dtype=dtype, device_map=device)

    def forward(self, ids, position, n_logits, layers, change):
        found, model = [], self.model
        with model.trace(ids, logits_to_keep=n_logits, use_cache=False):
            for layer in layers:
                found.append(model.model.layers[layer].output[:, position].clone())
            if change:
                hidden = model.model.layers[change[0]].output
                hidden[:, position] = change[1](hidden[:, position])
            logits = model.output.logits.save()
        return found, logits


class TransformerLens(Peer):
    def __init__(self, source, dtype, device):
        from transformer_lens.model_bridge import TransformerBridge

        self.device = device
        self.model = TransformerBridge.boot_transformers(source, dtype=dtype, device=device)

    def forward(self, ids, position, n_logits, layers, change):
        found = []

        def keep(hidden, hook):
            found.append(hidden[:, position].clone())

        def apply(hidden, hook):
            hidden[:, position] = change[1](hidden[:, position])
            return hidden

        hooks = [(f"blocks.{layer}.hook_out", keep) for layer in layers]
        hooks += [(f"blocks.{change[0]}.hook_out", apply)] if change else []
        options = {"logits_to_keep": n_logits, "use_cache": False}
        return found, self.model.run_with_hooks(ids, fwd_hooks=hooks, **options)[:, -n_logits:]


PEERS = {"hooks": Hooks, "nnsight": Nnsight, "transformer-lens": TransformerLens}

"""A plain implementation of circuits, in which every target runs on a stream of its own."""

import torch

from studyc.core.sites import Site
from studyc.models.anatomy import ANATOMIES
from studyc.models.modules import on_input, on_output
from studyc.models.network import hidden_of, with_hidden


def plain_run(network, graph, tokens, added=None, embeddings=None):
    """The next token's log-probabilities, and each source's output (sources, tokens, width).

    `added(target, outputs)` is added to a target's input, given the earlier sources' outputs.
    """
    anatomy, outputs, hooks, seen = ANATOMIES[network.config.model_type], [], [], {}

    def shifted(target, stream):
        shift = added(target, outputs[: graph.n_feeding[target]]) if added else 0 * outputs[0]
        return stream + shift.reshape(stream.shape)

    def start(x):
        x = x if embeddings is None else embeddings[None]
        outputs.append(x[0])
        return x

    def add_block(layer, block):
        part = dict(block.named_modules()).get
        norms = [part(name) if name else None for name in anatomy.input_norms]
        norms = [norms[0], norms[1] or norms[0]]
        sites = [
            Site(layer, p, n)
            for p in ("query", "key", "value")
            for n in range(network.extents[p].heads)
        ]
        targets = graph.projections_of(layer)

        def keep(key, x):
            seen[key] = x.clone()
            return x

        def normed(norm, x):
            return norm.forward(x) if norm else x

        def project(name, output):
            output = output.clone()
            for target, site in zip(targets, sites, strict=True):
                if (tap := anatomy.tap(site, network.extents)).module == name:
                    alone = part(name).forward(normed(norms[0], shifted(target, seen["in"])))
                    output[..., tap.columns] = alone[..., tap.columns].reshape(
                        *output.shape[:-1], -1
                    )
            return output

        def write_heads(total):
            projection, z = part(anatomy.attention_out), seen["z"].flatten(0, -2)
            masks = torch.eye(graph.n_heads).repeat_interleave(z.shape[1] // graph.n_heads, 1)
            heads = [projection.forward(z * mask) - projection.forward(0 * z) for mask in masks]
            share = (
                part(anatomy.attention_norm).forward(total) / total if anatomy.attention_norm else 1
            )
            outputs.extend((head * share).reshape(outputs[0].shape) for head in heads)

        def read_mlp(x):
            stream = seen["in" if graph.is_parallel else "mid"]
            return normed(norms[1], shifted(targets.stop, stream)).reshape(x.shape)

        def write_mlp(output):
            outputs.append(hidden_of(output).reshape(outputs[0].shape).clone())

        hooks.append(on_input(block, lambda x: keep("in", x)))
        hooks.extend(on_output(part(n), lambda x, n=n: project(n, x)) for n in anatomy.qkv.split())
        hooks.append(on_input(part(anatomy.attention_out), lambda x: keep("z", x)))
        hooks.append(on_output(part(anatomy.attention_out), write_heads))
        hooks.append(on_input(norms[1] or part(anatomy.mlp_in), lambda x: keep("mid", x)))
        hooks.append(on_input(part(anatomy.mlp_in), read_mlp))
        hooks.append(on_output(part(anatomy.mlp_norm or anatomy.mlp_out), write_mlp))

    hooks.append(on_input(network.blocks[0], start))
    for layer, block in enumerate(network.blocks):
        add_block(layer, block)
    hooks.append(on_output(network.blocks[-1], lambda o: with_hidden(o, shifted(-1, hidden_of(o)))))
    try:
        logits = network.module(torch.tensor([tokens])).logits
    finally:
        for hook in hooks:
            hook.remove()
    return logits[0, -1].log_softmax(-1), torch.stack(outputs)

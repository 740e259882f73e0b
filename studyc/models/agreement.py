"""Holds a model to what each layout assumes of it, on a few examples."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from studyc.errors import UserError
from studyc.models.devices import is_out_of_memory
from studyc.models.layouts import Batch, Plain, Tree
from studyc.models.network import Network
from studyc.models.passes import Pass
from studyc.models.queries import Edit, Query


def check_causal(network: Network) -> None:
    """Refuses a model in which a token sees later ones, as an encoder's do."""
    queries = [Query((1, 2, 3, 4)), Query((1, 2, 5, 6))]
    plain = Plain(queries)
    batch = plain.batch(plain.rows, network.device, network.dtype)
    first, second = _hidden_states(network, batch, queries, [range(2)] * 2, None).chunk(2, dim=1)
    if not _close(first, second, network.dtype):
        name = type(network.module).__name__
        hint = "bring an encoder's activations with `activations:`"
        raise UserError(f"{name} is not causal: its tokens see later ones", hint)


def agrees_with_plain(network: Network, tree: Tree, queries: Sequence[Query]) -> bool:
    """Whether the row that holds the longest query gives what its queries give alone.

    ALiBi, recurrent blocks and some attention kernels ignore a custom mask or position ids, or
    refuse them.
    """
    row = max(tree.rows, key=lambda row: max(len(tree.tokens[i]) for i in row.members))
    longest = max(row.members, key=lambda index: len(tree.tokens[index]))
    tried = {longest, row.members[len(row.members) // 2], row.members[-1]}
    chosen = [index for index in row.members if index in tried]
    resumed = tree.path == "resumed"

    def compared(index: int) -> range:
        return range(queries[index].sites[0] if resumed else 0, len(tree.tokens[index]))

    edit = None
    if resumed:
        width = network.head.in_features
        basis = np.eye(width, 1 + width // 16, dtype=np.float32)
        zeros = np.zeros((len(queries), basis.shape[1]), dtype=np.float32)
        edit = Edit((len(network.blocks) - 1) // 2, basis, zeros)

    plain = Plain(queries)
    by_member = {alone.members[0]: alone for alone in plain.rows}
    reference = plain.batch([by_member[index] for index in chosen], network.device, network.dtype)
    expected = _hidden_states(network, reference, queries, [compared(i) for i in chosen], edit)
    positions = [compared(index) if index in tried else range(0) for index in row.members]
    try:
        batch = tree.batch([row], network.device, network.dtype)
        found = _hidden_states(network, batch, queries, positions, edit)
    except Exception as error:  # each architecture refuses in a way of its own
        if is_out_of_memory(error):
            raise
        return False
    return _close(found, expected, network.dtype)


@torch.inference_mode()
def _hidden_states(
    network: Network,
    batch: Batch,
    queries: Sequence[Query],
    positions: list[range],
    edit: Edit | None,
) -> Tensor:
    """Every block's output at the positions, (layers, positions, width)."""
    layers = range(len(network.blocks))
    run = Pass(network, batch, queries)
    if edit is not None:
        with run.remembering([edit.layer]):
            run.run_to(edit.layer)
    with (
        run.editing(edit) if edit else nullcontext(),
        run.reading(layers, run.slots(positions)) as found,
    ):
        run.run_to(layers[-1])
    return torch.stack([found[layer] for layer in layers[edit.layer if edit else 0 :]])


def _close(found: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    # Another order of summation moves a hidden state by a unit or two of rounding, and more in the
    # last blocks, so layers are averaged. A token that sees a stranger's moves by far more.
    errors = ((found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)).mean(dim=0)
    return bool(errors.max() <= max(1e-4, 5 * torch.finfo(dtype).eps))

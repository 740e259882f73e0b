"""Reads and changes the attention weights of one block. Other blocks keep their fused kernel.

Every family gets its weights from a softmax, or leaves them to PyTorch's fused attention. So this
watches for those two calls, and needs to know nothing of a family's own code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from studyc.core.sites import PATTERN_WIDTH, Site
from studyc.errors import UserError

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


class _Watching(TorchFunctionMode):
    def __init__(self, shape: tuple[int, ...], change: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._shape = torch.Size(shape)
        self._change = change
        self.visits: list[None] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.scaled_dot_product_attention:
            return self._attend(*args, **kwargs or {})
        result = func(*args, **kwargs or {})
        return self._changed(result) if func in _SOFTMAXES else result

    def _changed(self, weights: Tensor) -> Tensor:
        if weights.ndim != 4 or weights.numel() != self._shape.numel():  # as a router's are
            return weights
        self.visits.append(None)
        return self._change(weights.reshape(self._shape)).reshape(weights.shape)

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """As `scaled_dot_product_attention` is documented to."""
        n_sharing = query.shape[1] // key.shape[1]
        key = key.repeat_interleave(n_sharing, dim=1)
        value = value.repeat_interleave(n_sharing, dim=1)
        scores = query.float() @ key.float().mT * (scale or query.shape[-1] ** -0.5)
        if is_causal:
            attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
        elif attn_mask is not None:
            scores = scores + attn_mask
        return self._changed(scores.softmax(-1)).to(value.dtype) @ value


@contextmanager
def on_attention_weights(
    block: nn.Module, shape: tuple[int, ...], change: Callable[[Tensor], Tensor]
) -> Iterator[list[None]]:
    """It gives a list that grows by one whenever weights of that `shape` are met."""
    mode: Any = _Watching(shape, change)

    def enter(*_: Any) -> None:
        mode.__enter__()

    def leave(*_: Any) -> None:
        mode.__exit__(None, None, None)

    # Modes are a stack, so of several hooks the last to enter must be the first to leave.
    with (
        block.register_forward_pre_hook(enter),
        block.register_forward_hook(leave, prepend=True, always_call=True),
    ):
        yield mode.visits


def as_vectors(
    site: Site, visit: Callable[[Tensor], None], weights: Tensor, *, changes: bool, is_causal: bool
) -> Tensor:
    """Calls `visit` on a vector for each token, whose coordinate N is its attention to token N."""
    n_rows, _, n_tokens, _ = weights.shape
    if n_tokens > PATTERN_WIDTH:
        raise UserError(
            f"`{site.name}` takes at most {PATTERN_WIDTH} tokens, and an example has {n_tokens:,}",
            "leave out the long examples with `where`; an `attention` probe reads any length",
        )
    heads = slice(site.head, site.head + 1) if site.part == "pattern" else slice(None)
    padded = functional.pad(weights[:, heads].transpose(1, 2), (0, PATTERN_WIDTH - n_tokens))
    vectors = padded.reshape(n_rows * n_tokens, -1)
    visit(vectors)
    if not changes:
        return weights
    # Whatever is put in, no token may attend to a later one or to padding.
    is_visible = weights.sum((1, 2), keepdim=True) > 0
    if is_causal:
        is_visible = weights.new_ones(n_tokens, n_tokens, dtype=torch.bool).tril()
    changed = weights.clone()
    changed[:, heads] = vectors.reshape(padded.shape)[..., :n_tokens].transpose(1, 2) * is_visible
    return changed

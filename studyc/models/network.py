"""Finds the parts of a transformers model, and hooks into them."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation, SiLUActivation

from studyc.core.sites import IN_THE_MLP, PATTERNS, Site
from studyc.errors import UserError
from studyc.models.anatomy import ANATOMIES, extents_of
from studyc.models.checkpoints import is_encoder
from studyc.models.layouts import NoisedTokens
from studyc.models.modules import at_hand, matrix_of, on_input, on_output, replaced
from studyc.models.patterns import as_vectors, on_attention_weights

_SHORT_ROW = 256
_HEAD_ROWS_AT_ONCE = 16_384
_GATED = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP")
_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")


class _Stop(Exception):
    """Ends a forward pass whose remaining layers nobody reads."""


def hidden_of(output: Any) -> Tensor:
    """A block's hidden state. Blocks return it alone or first, by model and by version."""
    hidden: Tensor = output if isinstance(output, Tensor) else output[0]
    return hidden


def with_hidden(output: Any, hidden: Tensor) -> Any:
    return hidden if isinstance(output, Tensor) else (hidden, *output[1:])


class Network:
    def __init__(self, module: Any) -> None:
        self.module = module.eval().requires_grad_(False)
        self.name = type(module).__name__
        config = self.config = module.config.get_text_config()
        self.head: Any = module.get_output_embeddings()
        _fuse_activations(module)
        self.is_encoder = is_encoder(module.config)
        self.is_classifier = self.name.endswith("ForSequenceClassification")
        # A model that also sees or hears has other stacks, which may be as long.
        decoder = module.get_decoder() if config is not module.config else module
        stacks = [
            part
            for part in decoder.modules()
            if isinstance(part, nn.ModuleList) and len(part) == config.num_hidden_layers
        ]
        if not stacks or not (self.is_encoder or isinstance(self.head, nn.Linear)):
            raise self.refusal("has no one list of blocks and linear output layer")
        self.blocks = list(max(stacks, key=lambda s: sum(p.numel() for p in s.parameters())))
        self._modules_in = [dict(block.named_modules()) for block in self.blocks]
        with at_hand(embedding := module.get_input_embeddings()):
            self.device: torch.device = next(embedding.parameters()).device
            """Where inputs go and results come back, however the model is spread."""
        self.dtype: torch.dtype = module.dtype
        self.extents = extents_of(config)
        self.width = self.extents["residual"].width
        self._stream: int | None = getattr(config, "altup_active_idx", None)
        """Which of Gemma 3n's copies of the residual stream its blocks compute."""
        renamed = "cache" in inspect.signature(module.forward).parameters
        self.cache_argument = "cache" if renamed else "past_key_values"
        self.boundary = _long_rope_boundary(config)
        """The length past which a whole batch takes another position encoding, or 0."""
        limits = [self.boundary, *(getattr(config, name, None) for name in _WINDOWS)]
        if config.model_type != "gpt2":  # others may hold a causal mask of that size
            limits.append(getattr(config, "max_position_embeddings", None))
        self.longest_row = min((n for n in limits if isinstance(n, int) and n > 0), default=1 << 30)
        """The longest row in which attention is plainly causal."""

    @property
    def last_site(self) -> Site:
        """The residual stream that the output layer reads."""
        return Site(len(self.blocks) - 1)

    def refusal(self, cause: str) -> UserError:
        return UserError(f"{self.name} {cause}", "bring its activations with `activations:`")

    def _residual(self, output: Any, shape: torch.Size) -> Tensor:
        """The residual stream within a block's output, as a view: (*shape, width)."""
        hidden = hidden_of(output)
        stream = hidden if self._stream is None else hidden[self._stream]
        stream = stream.flatten(2) if stream.ndim == 4 else stream
        # Reformer's blocks give a named tuple of two half streams.
        if stream.shape != (*shape, self.width) or hasattr(output, "_fields"):
            raise self.refusal("has blocks that give no one vector for each token")
        return stream

    def in_blocks_space(self, rows: Tensor) -> Tensor:
        """OPT-350m narrows its last block's output before the output layer reads it."""
        if rows.shape[1] == self.width:
            return rows
        for name, part in self.module.named_modules():
            if name.endswith("project_out"):
                with at_hand(part):
                    return torch.mm(rows, part.weight.to(rows))
        hint = "leave out the `answer` setting"
        raise UserError(f"{self.name}'s output layer has another width than its blocks", hint)

    def reader_of(self, site: Site) -> Tensor | None:
        """The only weights that read a site, (outputs, width), if they can ignore a part of it."""
        if site.part != "neurons":
            return None
        path = ANATOMIES[self.config.model_type].mlp_out
        return matrix_of(self.blocks[site.layer].get_submodule(path)).float().cpu()

    def watching(self, layer: int, visit: Callable[[Any], Any]) -> AbstractContextManager[Any]:
        """Calls `visit` on a block's output, or for -1 on the first block's input."""
        if layer < 0:
            return on_input(self.blocks[0], visit)
        return on_output(self.blocks[layer], visit)

    @contextmanager
    def tapping(
        self, site: Site, shape: torch.Size, visit: Callable[[Tensor], None], *, changes: bool
    ) -> Iterator[None]:
        """Calls `visit` on a site's vectors, (tokens, width), for inputs of that `shape`.

        With `changes`, it may write into them.
        """
        if site.part == "residual_mid":
            with self._tapping_midway(site.layer, shape, visit, changes):
                yield
            return
        if site.part in PATTERNS:
            is_causal = not self.is_encoder
            through_weights = partial(as_vectors, site, visit, changes=changes, is_causal=is_causal)
            with self.attending(site.layer, shape, through_weights):
                yield
            return
        tap = None
        visits = []
        if site.part in ("residual", "embeddings"):
            module = self.blocks[max(0, site.layer)]
            is_input = site.layer < 0
        else:
            tap = ANATOMIES[self.config.model_type].tap(site, self.extents)
            module = self._modules_in[site.layer].get(tap.module, nn.Identity())
            is_input = tap.side == "input"

        def through(carried: Any) -> Any:
            hidden = hidden_of(carried)
            if changes:
                hidden = hidden.clone(memory_format=torch.contiguous_format)
                carried = with_hidden(carried, hidden)
            if tap is None:
                visit(self._residual(carried, shape).flatten(0, 1))
            elif hidden.numel() == shape.numel() * tap.width:
                visit(hidden.reshape(-1, tap.width)[:, tap.columns])
            else:
                raise self.refusal(f"has `{site.name}` in another shape than it states")
            visits.append(site)
            return carried

        with on_input(module, through) if is_input else on_output(module, through):
            yield
        if len(visits) != 1:
            never = f"never reaches `{site.name}` of its block {site.layer}"
            raise self.refusal("runs a block more than once" if visits else never)

    @contextmanager
    def attending(
        self, layer: int, shape: torch.Size, change: Callable[[Tensor], Tensor]
    ) -> Iterator[None]:
        """Passes a block's attention weights, (rows, heads, tokens, tokens), through `change`."""
        sizes = shape[0], self.extents["head"].heads, shape[1], shape[1]
        with on_attention_weights(self.blocks[layer], sizes, change) as visits:
            yield
        if len(visits) != 1:
            raise self.refusal(f"computes no one attention pattern in its block {layer}")

    @contextmanager
    def _tapping_midway(
        self, layer: int, shape: torch.Size, visit: Callable[[Tensor], None], changes: bool
    ) -> Iterator[None]:
        """No module gives the stream after attention, so it is the sum of two that do."""
        entering: list[Tensor] = []

        def through(attention: Tensor) -> None:
            stream = attention + entering.pop().reshape(attention.shape)
            visit(changed := stream.clone())
            if changes:
                attention += changed - stream

        def keep(hidden: Tensor) -> Tensor:
            entering.append(hidden)
            return hidden

        with (
            on_input(self.blocks[layer], keep),
            self.tapping(Site(layer, "attention"), shape, through, changes=changes),
        ):
            yield

    @contextmanager
    def resuming(self, layer: int, output: Any) -> Iterator[None]:
        """Skips the blocks up to and including `layer`, whose output is known."""
        with ExitStack() as stack:
            for block in self.blocks[: layer + 1]:
                stack.enter_context(replaced(block, lambda *_, **__: output))
            yield

    def sparing(self, slots: Tensor, tapped: Collection[Site]) -> AbstractContextManager[None]:
        """Runs the last block's MLP only at `slots`, since nothing later reads the other tokens."""
        anatomy = ANATOMIES.get(self.config.model_type)
        last = len(self.blocks) - 1
        mlp = getattr(self.blocks[last], "mlp", None)
        is_tapped = any(Site(last, part) in tapped for part in IN_THE_MLP)
        if anatomy is None or anatomy.experts or mlp is None or is_tapped or self.is_classifier:
            return nullcontext()
        whole = mlp.forward

        def forward(hidden: Tensor, *others: Any, **named: Any) -> Any:
            if others or named:  # as BLOOM's takes the residual stream too
                return whole(hidden, *others, **named)
            flat = hidden.flatten(0, -2)
            at = slots.to(hidden.device)
            outputs = whole(flat[at][None])[0]
            return outputs.new_zeros(flat.shape).index_copy(0, at, outputs).view(hidden.shape)

        return replaced(mlp, forward)

    @contextmanager
    def attending_by(self, implementation: str) -> Iterator[None]:
        """One that is registered with transformers under this name."""
        usual = self.config._attn_implementation
        self.config._attn_implementation = implementation
        try:
            yield
        finally:
            self.config._attn_implementation = usual

    def run_to(self, layer: int, inputs: dict[str, Any]) -> None:
        def stop(_: Any) -> None:
            raise _Stop

        with self.watching(layer, stop):
            try:
                self._call(inputs)
            except _Stop:
                return
        raise self.refusal(f"does not call its block {layer}")

    def logits(self, inputs: dict[str, Any], slots: Tensor, only: Tensor | None = None) -> Tensor:
        """Logits at `slots` of the flattened batch: all of them, or `only` one token each.

        The rows are picked inside the model's own forward pass, so that whatever it does to its
        logits (Gemma caps them, Granite scales them) still applies.
        """
        if self.is_classifier:  # it answers once for each text, whichever of its tokens is asked
            labels: Tensor = self._call(inputs).logits.float().to(slots.device)
            labels = labels[slots // inputs["input_ids"].shape[1]]
            return labels if only is None else labels.gather(1, only[:, None])
        if not isinstance(self.head, nn.Linear):
            hint = "leave out `answer`, or name a model that was saved with its output layer"
            raise UserError(f"{self.name} has no output layer, and so gives no answers", hint)

        def head(hidden: Tensor) -> Tensor:
            picked = hidden.flatten(0, 1)[slots.to(hidden.device)]
            if only is None:
                return torch.as_tensor(whole(picked[None]))
            rows, bias = self.head_rows(only)
            logit = (picked.to(rows) * rows).sum(-1) + bias
            return torch.as_tensor(logit[None, :, None])

        whole = self.head.forward if self.dtype == torch.float32 else self._head_in_float32
        with replaced(self.head, head):
            logits: Tensor = self._call(inputs).logits
        if logits.shape[:2] != (1, len(slots)):
            raise self.refusal("does not call its output layer")
        return logits[0]

    def logits_in_float32(self) -> AbstractContextManager[None]:
        """For a caller that runs the module itself."""
        is_already = self.dtype == torch.float32
        return nullcontext() if is_already else replaced(self.head, self._head_in_float32)

    def _head_in_float32(self, hidden: Tensor) -> Tensor:
        """Pythia's logits lie near 1,000, where float16 has steps of 0.5 and bfloat16 of 4.

        The weights are converted in parts, so that no second copy of them is held.
        """
        with at_hand(self.head):
            weights = self.head.weight
            bias = self.head.bias
            hidden = hidden.to(weights.device, torch.float32)
            parts = [hidden @ rows.float().T for rows in weights.split(_HEAD_ROWS_AT_ONCE)]
            return torch.cat(parts, dim=-1) + (0.0 if bias is None else bias.float())

    def decode(self, vectors: Tensor) -> Tensor:
        """The logits that these would give as outputs of the last block. No block runs."""
        ids = torch.zeros(len(vectors), 1, dtype=torch.long, device=self.device)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        with self.resuming(len(self.blocks) - 1, vectors[:, None].to(self.dtype)):
            return self.logits(inputs, torch.arange(len(ids), device=self.device))

    def head_rows(self, tokens: Tensor) -> tuple[Tensor, Tensor | float]:
        """The output layer's weights for some tokens, in float32, and their biases."""
        with at_hand(self.head):
            at = tokens.to(self.head.weight.device)
            bias = self.head.bias
            return self.head.weight[at].float(), 0.0 if bias is None else bias[at].float()

    def _call(self, inputs: dict[str, Any]) -> Any:
        # On the CPU, the fused kernel takes thrice the time of plain products on short rows.
        mask = inputs["attention_mask"]
        usual = self.config._attn_implementation
        short_tree = mask.ndim == 4 and mask.shape[-1] <= _SHORT_ROW
        if short_tree and (usual, self.device.type, self.dtype) == ("sdpa", "cpu", torch.bfloat16):
            usual = "eager"
        with self.attending_by(usual), self._adding_noise(inputs.get("noised")):
            return self.module(**{key: x for key, x in inputs.items() if key != "noised"})

    def _adding_noise(self, noised: NoisedTokens | None) -> AbstractContextManager[Any]:
        if noised is None:
            return nullcontext()
        deviation = self._embedding_deviation

        def add(embedded: Tensor) -> Tensor:
            noise = noised.noise(embedded.shape[-1], embedded.device)
            return embedded + (deviation * noise).to(embedded.dtype)

        return on_output(self.module.get_input_embeddings(), add)

    @cached_property
    def _embedding_deviation(self) -> float:
        """Over the vocabulary, after any scaling that the embedding layer does."""
        layer = self.module.get_input_embeddings()
        sums = []
        vocabulary = torch.arange(self.config.vocab_size, device=self.device)
        for tokens in vocabulary.split(_HEAD_ROWS_AT_ONCE):
            embedded = layer(tokens).float()
            sums.append(torch.stack([embedded.sum(), embedded.square().sum()]).cpu().double())
        mean, mean_square = torch.stack(sums).sum(0) / len(vocabulary) / embedded.shape[1]
        return float((mean_square - mean**2).sqrt())


def _fuse_activations(module: nn.Module) -> None:
    """GPT-2's GELU is written as eight operations, each of which goes through all of its memory.

    A gated MLP's SiLU is the only reader of its input, and so needs no memory of its own.
    """
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is NewGELUActivation:
                setattr(parent, name, nn.GELU(approximate="tanh"))
            elif type(child) is SiLUActivation and type(parent).__name__ in _GATED:
                setattr(parent, name, nn.SiLU(inplace=True))


def _long_rope_boundary(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    for each in (rope, *(part for part in rope.values() if isinstance(part, dict))):
        if each.get("rope_type") == "longrope":
            return int(each["original_max_position_embeddings"])
    return 0

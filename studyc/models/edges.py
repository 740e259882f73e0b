"""Edge attribution patching (Syed et al. 2023), and with integrated gradients (Hanna et al. 2024).

An edge's score is its source's output for the counterfactual, less that for the example, times the
measure's gradient at its target. The model runs as it is, with one residual stream. A gradient at
one head's input follows from that at its query, key or value, so it is added up there, where it is
narrow, and goes back through the projection and the norm only once.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from studyc.models.language_model import LanguageModel
from studyc.models.measures import Measurement
from studyc.models.modules import on_input, on_output
from studyc.models.network import hidden_of
from studyc.models.paired import PairedBatch, SourcePrompt, in_pairs
from studyc.models.passes import Pass, check_finite
from studyc.models.wiring import StreamReader, Wiring


def score_edges(
    model: LanguageModel,
    wiring: Wiring,
    measurement: Measurement,
    sources: Sequence[SourcePrompt],
    steps: int | None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields some examples' numbers, and their scores (examples, edges).

    With `steps`, the gradient is the mean over that many runs, whose embeddings lie 0, 1/steps and
    so on of the way from the counterfactual's to the example's.
    """
    score = partial(_score_batch, wiring, steps)
    n_sources = wiring.graph.n_sources
    return in_pairs(model, measurement, sources, score, n_sources=n_sources, gradients=True)


class _Gradient:
    """The sum over some runs of the gradient at each target of one reader, before its norm.

    Through a norm that multiplies its input x by s, a gradient v becomes
    s × (centred(gain × v) − x̂ × (x̂ · gain × v) / width), where x̂ is s × centred(x).
    """

    def __init__(self, reader: StreamReader, tokens: Tensor) -> None:
        self._reader = reader
        self._tokens = tokens
        self._seen: dict[str, Tensor] = {}
        self.outputs: list[Tensor] = []
        """Of the current run: those of the projections, or the MLP's input."""
        self._sum: Tensor | float = 0.0
        self._along_inputs: list[tuple[Tensor, Tensor]] = []

    def watch(self, stack: ExitStack) -> None:
        def see(name: str, vectors: Tensor) -> Tensor:
            self._seen[name] = self._at_tokens(vectors)
            return vectors

        def keep(vectors: Tensor) -> Tensor:
            # The copies keep other readers of a shared norm, and changes in place, out of it.
            self.outputs.append(vectors.clone())
            return self.outputs[-1].clone()

        reader = self._reader
        stack.enter_context(on_input(reader.entrance, partial(see, "stream")))
        stack.enter_context(on_input(reader.modules[0], partial(see, "normalised")))
        for module in reader.modules:
            stack.enter_context((on_output if reader.projections else on_input)(module, keep))

    def add(self, gradients: Sequence[Tensor]) -> None:
        """Those at `outputs`."""
        gradient = self._by_target(list(map(self._at_tokens, gradients)))
        if (norm := self._reader.norm) is not None:
            stream = self._seen["stream"]
            scale = norm.scale(stream, self._seen["normalised"])
            gradient = gradient * scale
            bias = norm.bias[None]
            of_bias = [p.module(bias.to(self.outputs[0].dtype)) for p in self._reader.projections]
            unbiased = [
                self._at_tokens(output) - offset.to(bias)
                for output, offset in zip(self.outputs, of_bias or [bias], strict=True)
            ]
            along = (gradient * self._by_target(unbiased)).sum(-1, keepdim=True) / stream.shape[1]
            self._along_inputs.append((along, scale * norm.centred(stream)))
        self._sum = self._sum + gradient
        self.outputs = []

    def total(self) -> Tensor:
        """(targets, tokens, width)."""
        assert isinstance(self._sum, Tensor)
        norm = self._reader.norm
        weights = [projection.weights() for projection in self._reader.projections]
        widening = torch.cat(weights) if weights else self._sum
        widening = widening if norm is None else norm.centred(widening * norm.gain)
        total = self._sum @ widening if weights else widening
        for along, standardised in self._along_inputs:
            total.addcmul_(along, standardised, value=-1)
        return total

    def _at_tokens(self, vectors: Tensor) -> Tensor:
        flat = vectors.detach().flatten(0, -2)
        return flat[self._tokens.to(flat.device)].to(self._tokens.device, torch.float32)

    def _by_target(self, outputs: list[Tensor]) -> Tensor:
        """(targets, tokens, the width of each)."""
        if not (projections := self._reader.projections):
            return outputs[0][None]
        pairs = zip(outputs, projections, strict=True)
        return torch.cat([output[:, each.columns] for output, each in pairs], 1).transpose(0, 1)


def _score_batch(wiring: Wiring, steps: int | None, batch: PairedBatch) -> tuple[Tensor, Tensor]:
    network = wiring.network
    tokens = batch.tails.flatten()
    of_source = [each[batch.origins] for each in _outputs(wiring, batch.source_forward)]
    gradients = [_Gradient(reader, tokens) for reader in wiring.readers]
    if steps is None:
        with ExitStack() as stack:
            of_base = _recorded(wiring, batch.forward, stack)
            at_logits = _differentiate(wiring, batch, gradients, 0.0)
    else:
        of_base = _outputs(wiring, batch.forward)
        shifts = ((1 - step / steps) * (of_source[0] - of_base[0]) for step in range(steps))
        at_logits = torch.stack([_differentiate(wiring, batch, gradients, s) for s in shifts]).sum(
            0
        )

    changes = at_logits.new_empty(wiring.graph.n_sources, len(tokens), network.width)
    weights = (tokens >= 0)[:, None] / (steps or 1)
    for writer, source, base in zip(wiring.writers, of_source, of_base, strict=True):
        written = changes[writer.sources.start : writer.sources.stop]
        writer.write((source - base)[tokens] * weights, slice(None), written)

    def scores_into(first_target: int, gradient: Tensor) -> Tensor:
        """One product for each query, which sums over its tokens and the width alike."""
        feeding = changes[: wiring.graph.n_feeding[first_target]]
        left, right = (x.reshape(len(x), len(batch.tails), -1) for x in (gradient, feeding))
        return torch.bmm(left.transpose(0, 1), right.permute(1, 2, 0)).flatten(1)

    pairs = zip(wiring.readers, gradients, strict=True)
    parts = [scores_into(reader.targets.start, gradient.total()) for reader, gradient in pairs]
    by_query = torch.cat([*parts, scores_into(-1, at_logits[tokens][None])], dim=1).cpu()
    check_finite(by_query, "the model's gradients overflow")
    scores = torch.zeros(len(batch.examples), by_query.shape[1])
    return batch.examples, scores.index_add_(0, batch.places, by_query)


def _recorded(wiring: Wiring, forward: Pass, stack: ExitStack) -> list[Tensor]:
    """A list that the next pass fills with the activations of each writer."""
    outputs = [torch.empty(0)] * len(wiring.writers)
    for index, writer in enumerate(wiring.writers):
        stack.enter_context(writer.watched(forward, partial(outputs.__setitem__, index)))
    return outputs


@torch.no_grad()
def _outputs(wiring: Wiring, forward: Pass) -> list[Tensor]:
    with ExitStack() as stack:
        outputs = _recorded(wiring, forward, stack)
        forward.run_to(wiring.network.last_site.layer)
    return outputs


def _differentiate(
    wiring: Wiring, batch: PairedBatch, gradients: list[_Gradient], shift: Tensor | float
) -> Tensor:
    """Adds one run with shifted embeddings to `gradients`, and gives that at the logits' input."""
    network = wiring.network
    last: list[Tensor] = []

    def start(embeddings: Tensor) -> Tensor:
        moved = embeddings.flatten(0, -2) + torch.as_tensor(shift).to(embeddings)
        return moved.view(embeddings.shape).requires_grad_()

    def end(output: Any) -> None:
        last.append(hidden_of(output))

    with ExitStack() as stack:
        stack.enter_context(network.watching(-1, start))
        stack.enter_context(network.watching(network.last_site.layer, end))
        for gradient in gradients:
            gradient.watch(stack)
        total = batch.measure().sum()
    outputs = [output for gradient in gradients for output in gradient.outputs]
    at_logits, *at_outputs = torch.autograd.grad(total, [*last, *outputs])
    remaining = iter(at_outputs)
    for gradient in gradients:
        gradient.add([next(remaining) for _ in gradient.outputs])
    return at_logits.flatten(0, -2).to(network.device, torch.float32)

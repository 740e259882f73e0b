"""Finds the sources and the targets of a `Graph` among a network's modules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from studyc.core.graph import Graph
from studyc.core.sites import PROJECTIONS, Site
from studyc.models.anatomy import ANATOMIES
from studyc.models.modules import matrix_of
from studyc.models.network import Network
from studyc.models.passes import Pass

_LARGE = 64.0  # beside whose square a norm's epsilon vanishes


class Norm:
    """A layer norm or an RMS norm, as gain × standardised input + bias.

    Families write these in many ways, so its terms are read from its outputs.
    """

    def __init__(self, module: nn.Module, network: Network) -> None:
        self.module = module
        self._dtype = network.dtype
        signs = 1.0 - 2 * (torch.arange(network.width, device=network.device) % 2)
        inputs = _LARGE * torch.stack([0 * signs, signs, signs.abs()])
        self.bias, of_signs, of_ones = self(inputs)
        self.gain = (of_signs - self.bias) * signs
        self._centres = bool((of_ones - self.bias).norm() < self.gain.norm() / 2)

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.module(inputs.to(self._dtype))
        return outputs.to(inputs)

    def centred(self, vectors: Tensor) -> Tensor:
        return vectors - vectors.mean(-1, keepdim=True) if self._centres else vectors

    def scale(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """What it multiplied each of these inputs by, (tokens, 1)."""
        unscaled = self.gain * self.centred(inputs)
        squares = unscaled.square().sum(-1, keepdim=True).clamp(min=1e-30)
        return torch.div((unscaled * (outputs - self.bias)).sum(-1, keepdim=True), squares)


@dataclass(frozen=True, eq=False)
class StreamWriter:
    """The embeddings, the heads of one layer, or an MLP."""

    site: Site
    sources: range
    projection: nn.Module | None = None
    """From the heads' outputs to the residual stream."""
    norm: Norm | None = None
    """After that. A head's output is then its share of the norm's."""

    @contextmanager
    def watched(self, forward: Pass, visit: Callable[[Tensor], None]) -> Iterator[None]:
        """Calls `visit` on a copy of its activations, (tokens, width)."""
        parts = [] if self.norm is None else ["attention_before_norm", "attention"]
        sites = [self.site, *(Site(self.site.layer, part) for part in parts)]
        seen: list[Tensor] = []

        def keep(vectors: Tensor) -> None:
            seen.append(vectors.detach().to(forward.scored.device, torch.float32, copy=True))
            if len(seen) == len(sites):
                visit(seen[0] if self.norm is None else seen[0] * self.norm.scale(*seen[1:]))

        with ExitStack() as stack:
            for site in sites:
                stack.enter_context(forward.tapping(site, keep, changes=False))
            yield

    def write(self, activations: Tensor, which: Any, out: Tensor) -> None:
        """What some of its sources add to the stream for these, (sources, tokens, width)."""
        if self.projection is None:
            out.copy_(activations[None])
            return
        by_head = len(self.sources), -1
        weights = matrix_of(self.projection).T.unflatten(0, by_head)[which].to(activations)
        weights = weights if self.norm is None else weights * self.norm.gain
        torch.bmm(activations.unflatten(1, by_head).transpose(0, 1)[which], weights, out=out)


@dataclass(frozen=True, eq=False)
class Projection:
    """A module that gives some of a layer's queries, keys and values."""

    module: nn.Module
    targets: range
    columns: Tensor
    """Of its output, (targets, the width of a head)."""

    def weights(self, which: Any = slice(None)) -> Tensor:
        """Of some of its targets, (targets, the width of a head, width)."""
        matrix = matrix_of(self.module)
        return matrix[self.columns[which].to(matrix.device)].to(self.columns.device, torch.float32)


@dataclass(frozen=True, eq=False)
class StreamReader:
    """The attention or the MLP of one layer, as it reads the residual stream."""

    targets: range
    norm: Norm | None
    modules: list[nn.Module]
    """Those that are given the normalised stream."""
    projections: list[Projection]
    """The same modules, if it is attention."""

    @property
    def entrance(self) -> nn.Module:
        """The module whose input is the residual stream."""
        return self.modules[0] if self.norm is None else self.norm.module

    def normalised(self, streams: Tensor) -> Tensor:
        return streams if self.norm is None else self.norm(streams)


class Wiring:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._anatomy = anatomy = ANATOMIES[network.config.model_type]
        heads, groups = (network.extents[part].heads for part in PROJECTIONS[:2])
        self.graph = Graph(len(network.blocks), heads, groups, anatomy.is_parallel(network.config))
        self.writers = [StreamWriter(Site(-1, "embeddings"), range(1))]
        self.readers: list[StreamReader] = []
        """Without the logits, which read the last block's output."""
        with torch.no_grad():
            for layer in range(len(network.blocks)):
                self._add_block(layer)

    def _add_block(self, layer: int) -> None:
        anatomy = self._anatomy
        block = self.network.blocks[layer]
        norm = partial(self._norm, layer)
        heads = self.graph.heads_of(layer)
        projection = block.get_submodule(anatomy.attention_out)
        self.writers += [
            StreamWriter(Site(layer, "all_heads"), heads, projection, norm(anatomy.attention_norm)),
            StreamWriter(Site(layer, "mlp"), range(heads.stop, heads.stop + 1)),
        ]
        targets = self.graph.projections_of(layer)
        projections = self._projections(layer)
        attention_norm, mlp_norm = map(norm, anatomy.input_norms)
        mlp = block.get_submodule(anatomy.mlp_in)
        self.readers += [
            StreamReader(
                targets, attention_norm, [each.module for each in projections], projections
            ),
            # Most parallel blocks have one norm for both.
            StreamReader(
                range(targets.stop, targets.stop + 1), mlp_norm or attention_norm, [mlp], []
            ),
        ]

    def _norm(self, layer: int, path: str) -> Norm | None:
        module = dict(self.network.blocks[layer].named_modules()).get(path) if path else None
        return None if module is None else Norm(module, self.network)

    def _projections(self, layer: int) -> list[Projection]:
        network = self.network
        columns = defaultdict(list)
        for part in PROJECTIONS:
            for head in range(network.extents[part].heads):
                tap = self._anatomy.tap(Site(layer, part, head), network.extents)
                columns[tap.module].append(range(tap.width)[tap.columns])
        first = self.graph.projections_of(layer).start
        projections = []
        for path, of_targets in columns.items():
            module = network.blocks[layer].get_submodule(path)
            targets = range(first, first := first + len(of_targets))
            indices = torch.tensor(of_targets, device=network.device)
            projections.append(Projection(module, targets, indices))
        return projections

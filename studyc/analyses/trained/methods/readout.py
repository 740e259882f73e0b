"""A trained probe's form, and its weights once it is fitted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Floats32, Ints, ratio, span
from studyc.core.featurizers import Subspace

Solver = Literal["descent", "mean_difference", "ridge", "logistic", "mlp"]


@dataclass(frozen=True)
class ProbeDesign:
    fit: Solver
    roles: int
    fillers: int
    """1 for a regression."""
    bias: bool = False
    standardize: bool = False
    embeddings: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """A TPR probe's (items, width) of `role`, or of `row` and `column`; then of `filler`."""
    hidden: int = 0
    """The units of an MLP probe."""

    def n_parameters(self, width: int, rank: int | None = None) -> int:
        """With `rank`, those of a linear probe's truncated SVD."""
        outputs = self.roles * self.fillers
        if rank is not None:
            count = rank * (width + outputs)
        elif self.hidden:
            count = self.hidden * (width + 1 + outputs)
        elif self.embeddings:
            shapes = self.embeddings.values()
            count = sum(map(math.prod, shapes)) + math.prod(dim for _, dim in shapes) * width
        else:
            count = outputs * width
        return count + outputs * self.bias


@dataclass(frozen=True, eq=False)
class Readout:
    """Acts on raw activations: any standardising is folded into it."""

    weights: Floats32
    """(roles, fillers, width). A TPR probe's are its effective linear probes."""
    bias: Floats32
    """(roles, fillers)."""
    factors: Mapping[str, Floats32] = field(default_factory=dict)
    """A TPR probe's embeddings, and `binding`: M as (role width × filler width, width)."""
    hidden: Mapping[str, Floats32] = field(default_factory=dict)
    """An MLP probe's first layer, whose rectified output `weights` reads."""

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> "Readout":
        names = {"binding", "role", "row", "column", "filler"} & set(arrays)
        hidden = {name: arrays[name] for name in {"hidden", "hidden_bias"} & set(arrays)}
        return cls(
            arrays["weights"], arrays["bias"], {name: arrays[name] for name in names}, hidden
        )

    @property
    def arrays(self) -> dict[str, Floats32]:
        return {"weights": self.weights, "bias": self.bias, **self.factors, **self.hidden}

    @property
    def role_embeddings(self) -> Floats:
        """(roles, role width). A trilinear probe's is its row's times its column's."""
        parts = [self.factors[name] for name in ("role", "row", "column") if name in self.factors]
        return reduce(np.kron, parts).astype(float)

    def __call__(self, x: Floats32) -> Floats32:
        """Logits, or a regression's numbers: (examples, roles, fillers)."""
        if self.hidden:
            x = np.maximum(x @ self.hidden["hidden"].T + self.hidden["hidden_bias"], 0)
        flat = x @ self.weights.reshape(-1, self.weights.shape[-1]).T
        return np.asarray(flat.reshape(len(x), *self.bias.shape) + self.bias)

    @cached_property
    def subspace(self) -> Subspace:
        """The span of the weights. A softmax ignores what a role's fillers share."""
        weights = self.weights.astype(float)
        weights -= weights.mean(axis=1, keepdims=True) * (weights.shape[1] > 1)
        return Subspace(span(weights.reshape(-1, weights.shape[-1]).T, 1e-6))

    @property
    def basis(self) -> Floats:
        return self.subspace.basis

    def features(self, x: Any) -> Any:
        return self.subspace.features(x)

    def with_features(self, x: Any, features: Any) -> Any:
        return self.subspace.with_features(x, features)

    def truncated(self, rank: int, centre: Floats32) -> "Readout":
        """The best weights of that rank, with the logits at `centre` unchanged."""
        flat = self.weights.reshape(-1, self.weights.shape[-1]).astype(float)
        left, strengths, right = np.linalg.svd(flat, full_matrices=False)
        kept = ((left[:, :rank] * strengths[:rank]) @ right[:rank]).reshape(self.weights.shape)
        bias = self.bias + (self.weights - kept) @ centre
        return replace(self, weights=kept.astype(np.float32), bias=bias.astype(np.float32))

    def unbound(self, x: Floats32) -> Floats:
        """What one activation's binding matrix holds for each role, (roles, filler width)."""
        roles = self.role_embeddings
        return roles @ (self.factors["binding"] @ x).reshape(roles.shape[1], -1)

    def edit_directions(self, roles: Ints, before: Ints, after: Ints) -> Floats:
        """The shifts that change roles' fillers, on a new last axis.

        A linear probe's is the unit row of the new filler. A TPR probe's swaps one outer product
        in the binding, through the pseudo-inverse of M; those are scaled only once summed.
        """
        if not self.factors:
            rows = self.weights[roles, after].astype(float)
            return ratio(rows, np.linalg.norm(rows, axis=-1, keepdims=True))
        fillers = self.factors["filler"].astype(float)
        swaps = (
            self.role_embeddings[roles][..., None]
            * (fillers[after] - fillers[before])[..., None, :]
        )
        inverse = np.linalg.pinv(self.factors["binding"].astype(float))
        return np.asarray(swaps.reshape(*roles.shape, -1) @ inverse.T)


def centred_cosines(first: Readout, second: Readout) -> Floats:
    """(roles, fillers). A softmax ignores what a role's fillers share, so that is taken out."""
    a, b = (p.weights - p.weights.mean(axis=1, keepdims=True, dtype=float) for p in (first, second))
    return ratio((a * b).sum(-1), np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))

"""Featurizers: what lets the part of an activation that any probe found into any intervention."""

from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints


class Featurizer(Protocol):
    """Splits activations into features and a remainder. `x` is an array or tensor (rows, width)."""

    @property
    def basis(self) -> NDArray[Any]:
        """Orthonormal columns that span every change it can make, (width, rank)."""

    def features(self, x: Any) -> Any: ...

    def with_features(self, x: Any, features: Any) -> Any:
        """`x` with these features in place of its own, and its remainder as it was."""


@dataclass(frozen=True, eq=False)
class Subspace:
    """The featurizer whose features are coordinates."""

    basis: NDArray[Any]
    """Orthonormal columns, (width, rank)."""

    def features(self, x: Any) -> Any:
        return x @ like(x, self.basis)

    def with_features(self, x: Any, features: Any) -> Any:
        basis = like(x, self.basis)
        return x + (features - x @ basis) @ basis.T


def like(x: Any, array: NDArray[Any]) -> Any:
    """The array as a tensor beside `x`, if that is one."""
    return x.new_tensor(array) if hasattr(x, "new_tensor") else array


@dataclass(frozen=True, eq=False)
class Changes:
    """Edits of a structured concept. `roles`, `before` and `after` are (edits, roles changed)."""

    examples: Ints
    roles: Ints
    before: Ints
    after: Ints


class RoleFeaturizer(Featurizer, Protocol):
    """That of a structured concept, which can change one role's filler and leave the others."""

    def edit_directions(self, roles: Ints, before: Ints, after: Ints) -> Floats:
        """The shift that makes each change, on a new last axis."""

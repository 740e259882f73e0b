"""The bytes that the statistics hold, for the steps' costs. Each is named as `Cost.memory` asks."""

from collections.abc import Hashable

from studyc.steps.views import CellData

Parts = dict[Hashable, int]

_SHUFFLES = 130_000_000  # the shuffled centroids that a core works on


def most_values(data: CellData, examples: int) -> int:
    return min(len(data.concept.coding.labels), examples // data.min_examples_per_value)


def of_layer(examples: int, width: int) -> Parts:
    """In float64, with the cells' coordinates that it keeps."""
    return {"layer": 12 * examples * width}


def of_rank_test(data: CellData, examples: int, width: int) -> Parts:
    """A copy of the layer in float32, and each cell's centroids with their SVD."""
    own: Parts = {"copy": 4 * examples * width, data: 28 * most_values(data, examples) * width}
    return of_layer(examples, width) | own | {"shuffles": _SHUFFLES}


def of_coordinates(data: CellData, examples: int, width: int) -> Parts:
    """A cell's rows in its probe's basis, and two working copies, at its highest rank."""
    rank = min(most_values(data, examples), width)
    return of_layer(examples, width) | {"coordinates": 24 * examples * rank}


def of_covariances(width: int) -> Parts:
    """The layer's, a cell's, and the product that is being added to one of them."""
    return {"covariances": 24 * width**2}

"""Takes arrays to the device that works on them, and back."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from studyc.core.arrays import Floats

_PANEL = 256  # columns


def single(array: NDArray[Any], device: str | torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(array, dtype=np.float32)).to(device)


def double(array: NDArray[Any], device: str | torch.device) -> Tensor:
    """MPS has no float64, so work that needs it stays on the CPU there."""
    place = "cpu" if torch.device(device).type == "mps" else device
    return torch.from_numpy(np.asarray(array, dtype=np.float64)).to(place)


def indices(array: NDArray[Any], device: str | torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.int64)).to(device)


def room(shape: tuple[int, ...], device: str) -> Tensor:
    """Unset, in float32. NumPy asks for large pages, which are quicker to fill."""
    if device == "cpu":
        return torch.from_numpy(np.empty(shape, dtype=np.float32))
    return torch.empty(shape, dtype=torch.float32, device=device)


def to_numpy(tensor: Tensor) -> Floats:
    return np.asarray(tensor.cpu().numpy(), dtype=np.float64)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. NumPy's kernel does half the work where one is the other's transpose."""
    return torch.from_numpy(left.numpy() @ right.numpy()) if left.is_cpu else left @ right


def cholesky_(matrix: Tensor) -> Tensor:
    """The lower factor, in place. Taken in panels, nearly all of its work is `product`'s."""
    for start in range(0, len(matrix), _PANEL):
        end = start + _PANEL
        panel = matrix[start:, start:end]
        panel -= product(matrix[start:, :start], matrix[start:end, :start].mT)
        corner = torch.linalg.cholesky(panel[:_PANEL])
        below = torch.linalg.solve_triangular(corner.mT, panel[_PANEL:], upper=True, left=False)
        panel[:_PANEL], panel[_PANEL:], matrix[start:end, end:] = corner, below, 0
    return matrix

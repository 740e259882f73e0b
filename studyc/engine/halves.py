"""Stores a float32 array in half the room if that loses nothing, as after half precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORTH_IT = 4096  # numbers
# By these endings of an array's name. NumPy has no bfloat16, which is the upper half of a float32.
_BFLOAT16, _FLOAT16 = "\tbfloat16", "\tfloat16"


def narrowed(name: str, array: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    if array.dtype == np.float32 and array.size >= _WORTH_IT:
        sample = array.reshape(-1)[:_WORTH_IT]
        for ending, narrow in ((_BFLOAT16, _upper_halves), (_FLOAT16, _as_float16)):
            fits = _same(widened(ending, narrow(sample)), sample)  # most arrays fail here, at once
            if fits and _same(widened(ending, half := narrow(array)), array):
                return name + ending, half
    return name, array


def widened(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if name.endswith(_BFLOAT16):
        return np.asarray(np.left_shift(array, 16, dtype=np.uint32)).view(np.float32)
    return array.astype(np.float32) if name.endswith(_FLOAT16) else array


def plain_name(name: str) -> str:
    return name.removesuffix(_BFLOAT16).removesuffix(_FLOAT16)


def _upper_halves(array: NDArray[Any]) -> NDArray[Any]:
    return (array.view(np.uint32) >> 16).astype(np.uint16)


def _as_float16(array: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return array.astype(np.float16)


def _same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return np.array_equal(first.view(np.uint32), second.view(np.uint32))

"""Rows as the page holds them: compressed, until a reader asks for them."""

import gzip
import json
import math
from base64 import b64encode
from typing import Any


def packed(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), default=plain)
    return b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def plain(value: Any) -> float | str:
    return float(value) if hasattr(value, "__float__") else str(value)


def writable(rows: Any) -> list[list[Any]]:
    """JSON has no word for a number that is not finite."""
    return [[_finite(value) for value in row] for row in rows]


def _finite(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

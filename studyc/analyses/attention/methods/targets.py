"""The tokens that heads of three known kinds attend to (Olsson et al. 2022)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

RELATIVE = ("previous", "duplicate", "induction")


def relative_targets(kind: str, tokens: Sequence[int]) -> NDArray[np.bool_]:
    """(attending tokens, attended tokens)."""
    if kind == "previous":
        return np.eye(len(tokens), k=-1, dtype=bool)
    earlier_copies = np.tril(np.equal.outer(tokens, tokens), k=-1)
    return earlier_copies if kind == "duplicate" else np.roll(earlier_copies, 1, axis=1)

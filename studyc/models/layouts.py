"""Two ways to lay queries out as a batch: a row each, or packed as prefix trees."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from studyc.models.noise import TOKEN_MASK, noise_of
from studyc.models.queries import LayoutName, Query, Tokens, common_length

# Attention costs the square of a row's length, while each row repeats the common prefix once.
_ROW_TOKENS = 128
_FEW_ROWS = 16


@dataclass
class TokenRow:
    members: list[int] = field(default_factory=list)
    size: int = 0
    nodes: list[tuple[int, int, int]] = field(default_factory=list)
    """The shared tree: (token, position, parent)."""
    branches: list[list[int]] = field(default_factory=list)
    """Each member's nodes, from the root."""


@dataclass(frozen=True)
class TokenBatch:
    members: list[int]
    slots: list[Sequence[int]]
    """For each member and position, its index in the flattened batch."""
    inputs: dict[str, Any]
    prefix: dict[str, Any] | None = None
    """Tokens to run once beforehand, keeping their keys and values."""
    resumes: bool = False
    """Whether a pass with a change may skip the blocks below it."""


class NoisedTokens:
    """The ids of a batch (rows, tokens), of which some carry noise."""

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self._ids = ids
        self._noise: Tensor | None = None

    def noise(self, width: int, device: torch.device) -> Tensor:
        """In standard deviations of the embeddings, (rows, tokens, width)."""
        if self._noise is None:
            noise = np.zeros((*self._ids.shape, width), dtype=np.float32)
            is_noised = self._ids > TOKEN_MASK
            noise[is_noised] = noise_of(self._ids[is_noised], width)
            self._noise = torch.from_numpy(noise).to(device)
        return self._noise


def token_inputs(ids: NDArray[np.int64], device: torch.device) -> dict[str, Any]:
    inputs = {"input_ids": torch.tensor(ids & TOKEN_MASK, device=device)}
    return inputs | ({"noised": NoisedTokens(ids)} if ids.max() > TOKEN_MASK else {})


class Plain:
    """A row for each query, padded on the right.

    A causal model never looks right, so only an encoder needs its padding `masked`. Rows on either
    side of `boundary` share no batch, and with `single` no rows do.
    """

    def __init__(
        self,
        queries: Sequence[Query],
        boundary: int = 0,
        *,
        single: bool = False,
        masked: bool = False,
    ) -> None:
        self.path: LayoutName = "single" if single else "plain"
        self._masked, self.resumes = masked, False
        self._boundary = boundary
        self.tokens = [query.tokens for query in queries]
        longest_first = sorted(range(len(queries)), key=lambda i: -len(self.tokens[i]))
        self.rows = [TokenRow([index], len(self.tokens[index])) for index in longest_first]

    def may_share(self, first: TokenRow, second: TokenRow) -> bool:
        alike = (first.size > self._boundary) == (second.size > self._boundary)
        return first is second or (alike and self.path == "plain")

    def batch(
        self, rows: Sequence[TokenRow], device: torch.device, dtype: torch.dtype
    ) -> TokenBatch:
        width = max(row.size for row in rows)
        members = [row.members[0] for row in rows]
        ids = [self.tokens[index] + (0,) * (width - len(self.tokens[index])) for index in members]
        slots: list[Sequence[int]] = [range(r * width, (r + 1) * width) for r in range(len(rows))]
        tokens = token_inputs(np.array(ids), device)
        if self._masked:
            mask = torch.tensor([[1] * row.size + [0] * (width - row.size) for row in rows])
            inputs: dict[str, Any] = {"attention_mask": mask.to(device)}
        else:
            inputs = {"attention_mask": torch.ones_like(tokens["input_ids"]), "use_cache": False}
        return TokenBatch(members, slots, tokens | inputs, None, self.resumes)


class Tree:
    """Many queries in each row, with every common prefix held once.

    A mask lets each token see only its ancestors. With `cuts`, a query's tokens from its cut on
    are its own tail, and the tree becomes a prefix that repeated passes need not run again.
    """

    def __init__(
        self, queries: Sequence[Query], room: int, cuts: Sequence[int] | None = None
    ) -> None:
        self.path: LayoutName = "packed" if cuts is None else "resumed"
        self.tokens = [query.tokens for query in queries]
        self._cuts = [len(tokens) for tokens in self.tokens] if cuts is None else cuts
        longest = max(map(len, self.tokens))
        # Heads and tails are padded apart, so a resumed row may come out twice as long.
        room = room if cuts is None else room // 2
        self.fits = longest <= room
        self.rows = self._pack(min(room, max(_ROW_TOKENS, 2 * longest)))
        # Among few rows, a nearly empty last one is much padding, so even them out.
        while 1 < len(self.rows) <= _FEW_ROWS and self.rows[0].size > longest:
            if len(tighter := self._pack(self.rows[0].size - 1)) > len(self.rows):
                break
            self.rows = tighter

    def may_share(self, first: TokenRow, second: TokenRow) -> bool:
        return True

    def _pack(self, capacity: int) -> list[TokenRow]:
        rows = [TokenRow()]
        previous: Tokens = ()
        for index in sorted(range(len(self.tokens)), key=self.tokens.__getitem__):
            tokens = self.tokens[index]
            row = rows[-1]
            head = tokens[: self._cuts[index]]
            shared = common_length(previous, head)
            if row.members and row.size + len(tokens) - shared > capacity:
                row = TokenRow()
                shared = 0
                rows.append(row)
            branch = row.branches[-1][:shared] if shared else []
            for position in range(shared, len(head)):
                row.nodes.append((head[position], position, branch[-1] if branch else -1))
                branch.append(len(row.nodes) - 1)
            row.members.append(index)
            row.branches.append(branch)
            row.size += len(tokens) - shared
            previous = head
        return sorted(rows, key=lambda row: -row.size)

    def batch(
        self, rows: Sequence[TokenRow], device: torch.device, dtype: torch.dtype
    ) -> TokenBatch:
        split = max(1, *(len(row.nodes) for row in rows))
        width = split + max(row.size - len(row.nodes) for row in rows)
        start = split if self.path == "resumed" else 0
        ids, positions = np.zeros((2, len(rows), width), dtype=np.int64)
        sees = np.tile(np.eye(width, dtype=bool), (len(rows), 1, 1))  # padding sees itself
        slots: list[Sequence[int]] = []

        for r, row in enumerate(rows):
            placed = dict(enumerate(row.nodes))
            free = split
            for index, shared in zip(row.members, row.branches, strict=True):
                branch = list(shared)
                for position in range(len(shared), len(self.tokens[index])):
                    parent = branch[-1] if branch else -1
                    placed[free] = (self.tokens[index][position], position, parent)
                    branch.append(free)
                    free += 1
                slots.append([r * (width - start) + node - start for node in branch])
            for node, (token, position, parent) in placed.items():
                ids[r, node], positions[r, node] = token, position
                if parent >= 0:
                    sees[r, node] |= sees[r, parent]

        mask = torch.zeros(sees.shape, dtype=dtype, device=device)
        mask.masked_fill_(torch.from_numpy(~sees).to(device), torch.finfo(dtype).min)

        def part(first: int, last: int) -> dict[str, Any]:
            return token_inputs(ids[:, first:last], device) | {
                "position_ids": torch.tensor(positions[:, first:last], device=device),
                "attention_mask": mask[:, None, first:last, :last].contiguous(),
                "use_cache": start > 0,
            }

        members = [index for row in rows for index in row.members]
        prefix = part(0, start) if start else None
        return TokenBatch(members, slots, part(start, width), prefix, resumes=prefix is not None)


Layout = Plain | Tree
"""Either has `rows`, longest first, and makes a `batch` of any of them."""

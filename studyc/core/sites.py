"""Where in a model a vector is read or changed. Where in a prompt is a `Position`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

BEFORE_NORM = {"attention": "attention_before_norm", "mlp": "mlp_before_norm"}
"""The outputs of those sublayers, in a model that normalises them before it adds them."""
WHOLE_PARTS = (
    *("residual", "embeddings", "residual_mid", "attention", "mlp", "neurons", "all_heads"),
    *BEFORE_NORM.values(),
    "all_patterns",
)
PARTS_BY_HEAD = {"heads": "head", "queries": "query", "keys": "key", "values": "value"}
PARTS_BY_HEAD |= {"patterns": "pattern"}
"""What names every head's, and what names one head's."""
IN_THE_STREAM = ("residual", "embeddings", "residual_mid", "attention", "mlp")
"""The parts that have the residual stream's coordinates."""
CUMULATIVE = ("residual", "residual_mid")
"""The parts that hold all that earlier sublayers have added."""
IN_THE_MLP = ("neuron", "neurons", "mlp_before_norm", "mlp")
PROJECTIONS = ("query", "key", "value")
PATTERNS = ("pattern", "all_patterns")
PATTERN_WIDTH = 512
"""A head's pattern is a vector with a weight for each of this many tokens, from the first."""


class Extent(NamedTuple):
    """Of one part of a block."""

    heads: int
    """1 for a part that has none. Of `neuron`, the neurons."""
    width: int
    """Of each."""


@dataclass(frozen=True, order=True)
class Site:
    layer: int
    """The block, from 0. The embeddings are at -1."""
    part: str = "residual"
    head: int = 0
    """Or the number of a neuron."""

    @classmethod
    def parse(cls, name: str, layer: int) -> "Site":
        part, _, head = name.partition(":")
        return cls(-1 if part == "embeddings" else layer, part, int(head or 0))

    @property
    def name(self) -> str:
        return self.part if self.part in WHOLE_PARTS else f"{self.part}:{self.head}"

    @property
    def labels(self) -> dict[str, str | int]:
        """The columns that name it in results."""
        return {"layer": self.layer, "site": self.name}

    @property
    def resume_layer(self) -> int:
        """The last block that need not run again when this site changes; -1 if all must."""
        return self.layer - (self.part not in ("residual", "embeddings"))

    def feeds(self, receiver: "Site") -> bool:
        """Whether it comes before a query, key, value, MLP or residual stream."""
        if self.layer != receiver.layer:
            return self.layer < receiver.layer
        is_before_mlp = self.part not in (*IN_THE_MLP, "residual")
        return receiver.part == "residual" or (receiver.part == "mlp" and is_before_mlp)


def has_patterns(sites: Iterable[Site]) -> bool:
    return any(site.part in PATTERNS for site in sites)


def part_of(name: str) -> str:
    """`head`, of both `heads` and `head:3`."""
    return PARTS_BY_HEAD.get(name, name.partition(":")[0])


def sites_named(
    names: Iterable[str], layers: Sequence[int], extents: Mapping[str, Extent]
) -> list[Site]:
    """Expands names such as `heads` into single sites, at each layer, with the embeddings first.

    If `extents` lacks a part, as before a model is located, that part is taken to have one head.
    """
    single: list[str] = []
    for name in names:
        part = part_of(name)
        heads = range(extents.get(part, Extent(1, 0)).heads)
        single += [f"{part}:{head}" for head in heads] if name in PARTS_BY_HEAD else [name]
    sites = dict.fromkeys(Site.parse(name, layer) for layer in layers for name in single)
    return sorted(sites, key=lambda site: site.part != "embeddings")

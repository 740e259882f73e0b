"""Where in a model a vector is read or changed. Where in a prompt is a `Position`."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Site:
    """The residual stream as it leaves a block."""

    layer: int

    @property
    def labels(self) -> dict[str, str | int]:
        """The columns that name it in results."""
        return {"layer": self.layer}

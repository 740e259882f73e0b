"""The numbers of a circuit's test."""

from typing import Annotated

from pydantic import Field

from studyc.spec.thresholds import Thresholds


class CircuitThresholds(Thresholds):
    faithful_within: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """A circuit is faithful if its faithfulness surely lies within this of 1."""
    random_circuits: Annotated[int, Field(ge=2, le=100)] = 5
    """How many random circuits of each size a circuit is compared with."""

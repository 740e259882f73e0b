"""A step's key: a hash of the meaning of everything that it reads."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from studyc.core.steps import Step, keyed_fields

Recipe = dict[str, Any]
"""A step's fields as JSON, with digests in place of inputs and of anything long."""

_LONG = 64  # items


def sha256(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part)
    return digest.hexdigest()[:40]


def array_digest(array: np.ndarray) -> str:
    return sha256(f"{array.dtype}{array.shape}", np.ascontiguousarray(array).reshape(-1).data)


def recipe_of(step: Step, digest_of: Callable[[Step], str]) -> Recipe:
    def plain(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Step):
            return digest_of(value)
        if isinstance(value, np.ndarray):
            return array_digest(value)
        if is_dataclass(value):
            return {"class": type(value).__name__} | plain(keyed_fields(value))
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items()}
        if not isinstance(value, Sequence):  # a set has no order, and an object may hide its state
            raise TypeError(f"a key cannot hold a {type(value).__name__}")
        if len(value) > _LONG:
            return sha256(json.dumps(list(value), default=plain))
        return [plain(item) for item in value]

    return {"kind": step.kind, "version": step.version, **plain(keyed_fields(step))}


def key_of(recipe: Recipe) -> str:
    return sha256(json.dumps(recipe))


def first_of_their_kind(steps: Sequence[Step]) -> set[Step]:
    """Those that no earlier step is sure to equal. Each must come after its inputs."""
    stand_ins: dict[Step, str] = {}
    firsts: dict[str, Step] = {}
    for step in steps:
        stand_ins[step] = key_of(recipe_of(step, stand_ins.__getitem__))
        firsts.setdefault(stand_ins[step], step)
    return set(firsts.values())


def differences(old: Recipe, new: Recipe) -> Iterator[str]:
    """The names of the innermost fields that differ."""
    for name in new | old:
        before = old.get(name)
        after = new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from differences(before, after)
        elif before != after:
            yield name

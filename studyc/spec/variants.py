"""A variant of a study: the same file, with other values at some keys."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from studyc.errors import UserError, suggest
from studyc.spec import limits
from studyc.spec.diagnostics import Findings, KeyPath

_FIXED = ("studyc", "name", "question", "vary", "expect")
_NAMED = ("models", "tasks", "probes", "interventions")


@dataclass(frozen=True)
class Choice:
    """Another value for one key. None removes the key, which then has its default."""

    path: KeyPath
    value: Any

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value
        return json.dumps(self.value, default=lambda cell: cell.value, ensure_ascii=False)


@dataclass(frozen=True)
class Variant:
    choices: tuple[Choice, ...]
    implied: tuple[Choice, ...] = ()
    """Further changes that those need, and that do not name it."""
    at: KeyPath = ()
    """Where `vary` asks for it. It is empty for one of `--robust`."""

    @classmethod
    def of(cls, path: KeyPath, value: Any, *implied: Choice) -> "Variant":
        return cls((Choice(path, value),), implied)

    @property
    def name(self) -> str:
        return ", ".join(f"{choice.key}: {choice.text}" for choice in self.choices)

    def apply(self, data: dict[str, Any]) -> None:
        for choice in (*self.choices, *self.implied):
            holder: Any = data
            for step in choice.path[:-1]:
                if isinstance(holder, dict) and holder.get(step) is None:
                    holder[step] = {}
                holder = holder[step]
            if choice.value is None and isinstance(holder, dict):
                holder.pop(choice.path[-1], None)
            else:
                holder[choice.path[-1]] = deepcopy(choice.value)


Vary = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]]


def stated_variants(vary: Vary, data: Mapping[str, Any], findings: Findings) -> list[Variant]:
    """A mapping varies one key at a time, and each mapping of a list crosses its keys."""
    if isinstance(vary, Mapping):
        grids = [(("vary",), {key: values}) for key, values in vary.items()]
    else:
        grids = [(("vary", index), grid) for index, grid in enumerate(vary)]  # type: ignore[misc]
    with findings.stopping(("vary",)):
        limits.VARIANTS.check(sum(prod(map(len, grid.values())) for _, grid in grids), "`vary`")
    variants: dict[str, Variant] = {}
    for at, grid in grids:
        with findings.reporting((*at, *grid) if len(grid) == 1 else at):
            for variant in _crossed(grid, data, at):
                variants.setdefault(variant.name, variant)
    return list(variants.values())


def _crossed(
    grid: Mapping[str, Sequence[Any]], data: Mapping[str, Any], at: KeyPath
) -> Iterator[Variant]:
    paths = [path_of(key, data) for key in grid]
    for outer, inner in product(paths, paths):
        if outer != inner and inner[: len(outer)] == outer:
            hint = "write the inner key into each value of the outer one"
            raise UserError(f"`{Choice(inner, None).key}` lies within another varied key", hint)
    for numbered in product(*map(enumerate, grid.values())) if grid else ():
        choices = tuple(
            Choice(path, value) for path, (_, value) in zip(paths, numbered, strict=True)
        )
        yield Variant(choices, at=at if paths[1:] else (*at, *grid, numbered[0][0]))


def path_of(key: str, data: Any) -> KeyPath:
    """A name may itself have dots in it, so the longest that the study has is taken."""
    path: KeyPath = ()
    parts = key.split(".")
    while parts:
        names = (".".join(parts[:count]) for count in range(len(parts), 0, -1))
        step: str | int = next((n for n in names if isinstance(data, dict) and n in data), parts[0])
        parts = parts[len(str(step).split(".")) :]
        if isinstance(data, list) and str(step) in map(str, range(len(data))):
            step = int(step)
        elif not isinstance(data, dict | None):
            raise UserError(f"`{Choice(path, None).key}` has no key `{step}`", "vary it as a whole")
        elif len(path) == 1 and path[0] in _NAMED and step not in (data or ()):
            hint = suggest(str(step), list(data or ()), str(path[0]))
            raise UserError(f"there is no `{step}` among the study's `{path[0]}`", hint)
        path += (step,)
        data = data[step] if isinstance(data, list) else (data or {}).get(step)  # type: ignore[index]
    if path[0] in _FIXED:
        raise UserError(f"`{path[0]}` changes no result, and cannot be varied", "remove it")
    return path

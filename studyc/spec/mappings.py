"""A study as plain Python data. It is read by way of YAML, so both forms mean the same."""

import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from studyc.core.registry import registered
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.diagnostics import Findings
from studyc.spec.limits import Budget
from studyc.spec.locations import beside_as_glob
from studyc.spec.source import beside, read_text, read_yaml
from studyc.spec.values import Spelled
from studyc.spec.variants import path_of

_PATHS = (
    ("models", "*", "source"),
    ("models", "*", "activations"),
    ("models", "*", "activations", "*"),
    ("tasks", "*", "examples", "file"),
    ("tasks", "*", "examples", "file", int),
    ("tasks", "*", "include"),
    ("tasks", "*", "include", "*"),
)


def read_mapping(path: Path) -> dict[str, Any]:
    data = _read(path)
    for holder, key, named in _paths_in(data, path):
        holder[key] = beside_as_glob(named.absolute(), holder[key])
    return data


def paths_named(path: Path) -> list[Path]:
    """The files and folders that a study reads."""
    return [named for *_, named in _paths_in(_read(path), path)]


def as_yaml(study: Mapping[str, Any]) -> str:
    yaml = YAML()
    text = io.StringIO()
    yaml.width = 1 << 30
    yaml.representer.add_representer(
        Spelled,
        lambda writer, cell: writer.represent_scalar(
            f"tag:yaml.org,2002:{type(cell.value).__name__}", cell.text
        ),
    )
    yaml.dump(_plain(study, Budget(), depth=0), text)
    return text.getvalue()


def _plain(value: Any, budget: Budget, depth: int) -> Any:
    limits.YAML_DEPTH.check(depth, "the study")
    budget.spend(limits.YAML_NODES)
    inner = partial(_plain, budget=budget, depth=depth + 1)
    if hasattr(value, "tolist"):  # of NumPy or pandas
        value = value.tolist()
    if value is None or type(value) in (bool, int, float, Spelled):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str | PathLike):
        budget.spend(limits.YAML_BYTES, len(text := str(fspath(value))))
        return text
    if isinstance(value, Mapping):
        return {inner(key): inner(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return list(map(inner, value))
    hint = 'use mappings, lists, numbers and text; a data frame has `to_dict("records")`'
    raise UserError(f"a study cannot hold a {type(value).__name__}", hint)


def _read(path: Path) -> dict[str, Any]:
    findings = Findings(str(path))
    data, _ = read_yaml(path, read_text(path), findings, Budget())
    if not isinstance(data, dict):
        findings.error((), "a study file is a mapping of keys", "`studyc init` writes one")
    findings.raise_errors()
    return dict(data)


def _paths_in(data: dict[str, Any], study: Path) -> Iterator[tuple[Any, Any, Path]]:
    of_streams = [("tasks", "*", "examples", key, "file") for key in registered("sources")]
    for pattern in (*_PATHS, *of_streams):
        for holder, key in _entries(data, pattern):
            named = beside(study, holder[key])
            if key != "source" or named.exists():  # or it is a name on the hub
                yield holder, key, named
    vary = data.get("vary")
    for grid in vary if isinstance(vary, list) else [vary]:
        if isinstance(grid, dict):
            for dotted in grid:
                yield from _varied_paths(grid, dotted, data, study)


def _varied_paths(
    grid: dict[str, Any], dotted: str, data: dict[str, Any], study: Path
) -> Iterator[tuple[Any, Any, Path]]:
    """Each value is looked at where it would stand in the study."""
    *parents, last = path_of(dotted, data)
    values = grid[dotted]
    places: list[tuple[Any, Any]] = [(grid, dotted)]
    if isinstance(values, list):
        places = [(values, n) for n in range(len(values))]
    for holder, key in places:
        alone: dict[Any, Any] = {last: holder[key]}
        nested = alone
        for parent in reversed(parents):
            nested = {parent: nested}
        for inner, inner_key, named in _paths_in(nested, study):
            yield (holder, key, named) if inner is alone else (inner, inner_key, named)


def _entries(data: Any, pattern: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in [key for key in keys if pattern[0] in ("*", key, type(key))]:
        if pattern[1:]:
            yield from _entries(data[key], pattern[1:])
        elif isinstance(data[key], str):
            yield data, key

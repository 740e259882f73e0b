"""Finds the templates and studies that come with studyc."""

from pathlib import Path
from typing import Literal


def shipped(name: Literal["studies", "templates"]) -> Path:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package; a checkout, beside it.
    return package / name if (package / name).is_dir() else package.parent / name


def examples() -> dict[str, Path]:
    """The shipped studies by name."""
    return {path.stem: path for path in sorted(shipped("studies").glob("*.yaml"))}

"""Help with writing a study."""

from os import PathLike
from pathlib import Path
from typing import Any

from studyc.errors import UserError, suggest
from studyc.shipped import shipped
from studyc.spec.loading import load_study
from studyc.spec.study import Study


def init(example: str = "starter", folder: str | PathLike[str] = ".") -> Path:
    """Copies a shipped study into `folder`, with the files that it needs. Returns its path."""
    studies = {path.stem: path for path in sorted(shipped("studies").glob("*.yaml"))}
    if example not in studies:
        raise UserError(f"there is no example `{example}`", suggest(example, studies, "examples"))
    source = studies[example]
    study = load_study(source).study
    names = [source.name, *(name for task in study.tasks.values() for name in task.include)]
    for model in filter(None, (model.source for model in study.models.values())):
        names += [f"{model}/{file.name}" for file in (source.parent / model).glob("*")]
    copies = {Path(folder, name): (source.parent / name).read_bytes() for name in names}
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise UserError(f"{path} already exists", "move it, or run this in another folder")
    for path, content in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return Path(folder, source.name)


def schema() -> dict[str, Any]:
    """The study file's JSON Schema."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Study.model_json_schema()}

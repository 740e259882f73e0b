"""The model adapter for OthelloGPT, which is saved as one file."""

from pathlib import Path
from typing import Any

from studyc.errors import UserError
from studyc.models.adapters import ModelAdapter, Parameters
from studyc.models.checkpoints import Checkpoint, Weights, described, fetch, identity_of
from studyc.models.devices import Placement

_PUBLISHED = "NeelNanda/Othello-GPT-Transformer-Lens"


class OthelloGpt(ModelAdapter):
    key = "othello_gpt"

    def locate(self, source: str | Path, revision: str | None, trusted: bool) -> Checkpoint | None:
        if (file := _file_of(source, revision)) is None:
            return None
        from .gpt import load_file

        found = Checkpoint(**identity_of(file), source=str(source), file=file.absolute())
        return described(found, load_file(file).config)

    def load(self, weights: Weights, placement: Placement) -> Any:
        import torch

        from .gpt import load_file

        module: Any = load_file(Path(str(weights.checkpoint.file)))
        weights.checkpoint.check_unchanged()
        return module.to(placement.device, getattr(torch, weights.dtype))

    def load_tokenizer(self, checkpoint: Checkpoint) -> Any:
        hint = "keep tasks with a prompt from it with `tasks`"
        raise UserError(f"`{checkpoint.source}` reads moves of Othello, and no text", hint)

    def configuration(self, checkpoint: Checkpoint) -> Any:
        from .gpt import load_file

        return load_file(Path(str(checkpoint.file))).config

    def count_parameters(self, checkpoint: Checkpoint) -> Parameters:
        count = Path(str(checkpoint.file)).stat().st_size // 4
        return Parameters(count, in_blocks=count)  # its vocabulary is tiny


def _file_of(source: str | Path, revision: str | None) -> Path | None:
    if isinstance(source, Path):
        return source if source.is_file() else None
    named = f"{source}/synthetic_model.pth" if source == _PUBLISHED else source
    *repository, file = named.split("/", 2)
    return fetch("/".join(repository), file, revision) if len(repository) == 2 else None

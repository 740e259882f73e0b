"""Finds a checkpoint and its facts without loading its weights."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from studyc.errors import UserError, first_line

_HASHED_IN_FULL = 1 << 30  # larger files are known by size and time, or `plan` would take minutes
_OTHELLO_GPT = "NeelNanda/Othello-GPT-Transformer-Lens"
_PUBLISHED = {_OTHELLO_GPT: f"{_OTHELLO_GPT}/synthetic_model.pth"}


@dataclass(frozen=True)
class Checkpoint:
    """One exact set of files. The revision identifies it, wherever it is kept."""

    revision: str
    """The commit on the hub, or a digest of a folder's files or of a checkpoint file."""
    source: str = field(compare=False)
    is_folder: bool = field(compare=False)
    n_layers: int = field(compare=False)
    width: int = field(compare=False)
    context: int | None = field(compare=False)
    saved_dtype: str = field(compare=False)
    vocabulary: int = field(compare=False, default=0)
    file: Path | None = field(compare=False, default=None)
    """A state dict of OthelloGPT, in place of a model in the format of transformers."""

    @property
    def load_options(self) -> dict[str, Any]:
        return {"revision": None if self.is_folder else self.revision, "trust_remote_code": False}


@dataclass(frozen=True)
class Weights:
    checkpoint: Checkpoint
    dtype: str


class Unreachable(UserError):
    """A model that may be sound, but cannot be fetched from here."""


def locate(source: str | Path, revision: str | None = None) -> Checkpoint:
    """The facts of a folder or file (a `Path`), or of a model or file on the hub (a name)."""
    if (file := _checkpoint_file(source, revision)) is not None:
        from studyc.models.othello_gpt import load_file

        found = _described(load_file(file).config, source, _digest([file], named=False))
        return replace(found, file=file)
    if isinstance(source, Path):
        folder, resolved = source, _digest(sorted(source.iterdir()))
        if not (folder / "config.json").is_file():
            hint = "name the folder that `save_pretrained` wrote"
            raise UserError(f"the folder {folder} has no config.json", hint)
    else:
        folder = _fetch(source, "config.json", revision).parent
        resolved = folder.name  # the hub's cache names each snapshot by its commit

    from transformers import AutoConfig

    with reading(str(source), "configuration"):
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return _described(whole, source, resolved)


def _checkpoint_file(source: str | Path, revision: str | None) -> Path | None:
    if isinstance(source, Path):
        return source if source.is_file() else None
    *repository, file = _PUBLISHED.get(source, source).split("/", 2)
    return _fetch("/".join(repository), file, revision) if len(repository) == 2 else None


def _described(whole: Any, source: str | Path, revision: str) -> Checkpoint:
    config = whole.get_text_config()
    if not hasattr(config, "num_hidden_layers") or whole.is_encoder_decoder:
        raise UserError(f"`{source}` is a {whole.model_type}, which is no causal language model")
    context = getattr(config, "max_position_embeddings", None)
    return Checkpoint(
        revision=revision,
        source=str(source),
        is_folder=isinstance(source, Path),
        n_layers=config.num_hidden_layers,
        width=config.hidden_size,
        context=context if context and context > 0 else None,
        saved_dtype=str(whole.dtype or "float32").removeprefix("torch."),
        vocabulary=getattr(config, "vocab_size", 0),
    )


@contextmanager
def reading(source: str, part: str) -> Iterator[None]:
    """Quiets transformers, and turns its failures to load into the user's errors."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    # Its own bars would garble ours. Downloads draw theirs through the hub's library.
    hook = logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        yield
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        hint = "studyc runs causal language models that transformers loads without custom code"
        if isinstance(error, OSError | SafetensorError):
            hint = "check that its files are whole, and that you are online and have access"
        raise UserError(
            f"cannot load the {part} of `{source}`: {first_line(error)}", hint
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _fetch(name: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.GatedRepoError:
        hint = f"ask for access at https://huggingface.co/{name}, then run `hf auth login`"
        raise Unreachable(f"`{name}` is gated, and you have no access to it", hint) from None
    except errors.RevisionNotFoundError:
        hint = "give a branch, tag or commit from the model's page"
        raise UserError(f"`{name}` has no revision `{revision}`", hint) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        hint = "check its spelling; if it is private, run `hf auth login`"
        raise Unreachable(f"`{name}` is neither a folder nor a model on the hub", hint) from None
    except errors.RemoteEntryNotFoundError:
        hint = "name a model in the format of transformers, or OthelloGPT as OWNER/NAME/FILE"
        raise UserError(f"`{name}` has no {file}", hint) from None
    except OSError as error:
        raise Unreachable(
            f"`{name}` cannot be fetched from the hub: {first_line(error.__cause__ or error)}",
            "check its name, your connection and your access, or point `source` at a local folder",
        ) from None


def _digest(paths: list[Path], *, named: bool = True) -> str:
    digest = hashlib.sha256()
    for path in paths:
        if named and (not path.is_file() or path.name.startswith(".") or path.suffix == ".md"):
            continue
        status = path.stat()
        digest.update(f"{path.name if named else ''}:{status.st_size}:".encode())
        if status.st_size > _HASHED_IN_FULL:
            digest.update(str(status.st_mtime_ns).encode())
        else:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]

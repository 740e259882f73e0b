"""Finds a checkpoint and its facts without loading its weights."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from studyc.core.files import Stamp, check_unchanged, stamp_of
from studyc.core.memo import remembered
from studyc.core.sites import Extent
from studyc.errors import UserError, first_line
from studyc.models.anatomy import extents_of
from studyc.models.devices import is_out_of_memory

PEFT_CONFIG = "adapter_config.json"
_APART = ("trainer_state.json", "cache/lock")  # mark a later checkpoint, and a run of studyc
# These count positions from after their padding token's number.
_LIKE_ROBERTA = ("roberta", "xlm-roberta", "camembert", "data2vec-text", "mpnet", "xmod", "esm")
_HASHED_IN_FULL = 1 << 30  # larger files are known by size and time, or `plan` would take minutes


@dataclass(frozen=True)
class Checkpoint:
    """One exact set of files. The revision identifies it, wherever it is kept."""

    revision: str
    """The commit on the hub, or a digest of a folder's files or of a checkpoint file."""
    own_code: bool = False
    """Whether it is run by code that came with it."""
    base: "Checkpoint | None" = None
    """The model that it adapts, if it is an adapter such as a LoRA."""
    source: str = field(compare=False, default="")
    n_layers: int = field(compare=False, default=0)
    width: int = field(compare=False, default=0)
    family: str = field(compare=False, default="")
    extents: Mapping[str, Extent] = field(compare=False, default_factory=dict)
    """The parts of a block that can be read."""
    is_encoder: bool = field(compare=False, default=False)
    """Whether its tokens see later ones, and it answers at a mask."""
    has_output_layer: bool = field(compare=False, default=True)
    is_classifier: bool = field(compare=False, default=False)
    labels: Sequence[str] = field(compare=False, default=())
    """Those of its head, if that classifies whole texts."""
    context: int | None = field(compare=False, default=None)
    vocabulary: int = field(compare=False, default=0)
    folder: Path | None = field(compare=False, default=None)
    file: Path | None = field(compare=False, default=None)
    """One file of weights, in place of a model in the format of transformers."""
    adapter: str = field(compare=False, default="transformers")
    """The key of the model adapter that found it."""
    stamp: Stamp = field(compare=False, default=())
    trusted: bool = field(compare=False, default=False)

    @property
    def answers_with_labels(self) -> bool:
        """Whether it is an encoder that classifies whole texts, and predicts no tokens."""
        return self.is_encoder and bool(self.labels)

    @property
    def with_tokenizer(self) -> "Checkpoint":
        return self.base if self.base and not self.has("tokenizer_config.json") else self

    def has(self, file: str) -> bool:
        if self.folder:
            return (self.folder / file).is_file()
        try:
            return fetch(self.source, file, self.revision).is_file()
        except UserError:
            return False

    def load(self, kind: Any, part: str, **options: Any) -> Any:
        """Calls `from_pretrained` of a class of transformers, at this checkpoint's revision."""
        with reading(self.source, part):
            loaded = kind.from_pretrained(
                self.folder or self.source,
                revision=None if self.folder else self.revision,
                trust_remote_code=self.trusted,
                **options,
            )
            self.check_unchanged()
        return loaded

    def check_unchanged(self) -> None:
        if path := self.folder or self.file:
            check_unchanged(path, self.stamp, stamp_of(_files_of(path)))


@dataclass(frozen=True)
class Weights:
    checkpoint: Checkpoint
    dtype: str
    drawn_from: int | None = None
    """The seed of an untrained model, which keeps only the checkpoint's design."""


class Unreachable(UserError):
    """A model that may be sound, but cannot be fetched from here."""


def locate_pretrained(
    source: str | Path, revision: str | None = None, *, trusted: bool = False
) -> Checkpoint:
    """The facts of a folder (a `Path`), or of a model on the hub (a name)."""
    if isinstance(source, Path):
        if not any((source / name).is_file() for name in ("config.json", PEFT_CONFIG)):
            hint = "name the folder that `save_pretrained` wrote"
            raise UserError(f"the folder {source} has no config.json", hint)
        checkpoint = Checkpoint(**identity_of(source), folder=source.absolute())
    else:  # the hub's cache names each snapshot by its commit
        checkpoint = Checkpoint(_fetch_configuration(source, revision).parent.name)

    checkpoint = replace(checkpoint, source=str(source), trusted=trusted)
    if checkpoint.has(PEFT_CONFIG):
        if find_spec("peft") is None:
            hint = "install the library that applies it: `pip install peft`"
            raise UserError(f"`{source}` holds an adapter, such as a LoRA", hint)
        if not (
            checkpoint.folder and checkpoint.has("config.json")
        ):  # which would hold its base too
            return _peft_adapter(checkpoint)
    # Importing transformers takes seconds, which a run with nothing to compute need not wait.
    name = f"model-{hashlib.sha256(checkpoint.source.encode()).hexdigest()[:16]}"
    key = checkpoint.revision, trusted, version("transformers")
    facts = json.loads(remembered(name, key, partial(_facts_of, checkpoint)))
    extents = {part: Extent(*sizes) for part, sizes in facts.pop("extents").items()}
    return replace(checkpoint, **facts, extents=extents)


def _facts_of(checkpoint: Checkpoint) -> bytes:
    from transformers import AutoConfig

    config = checkpoint.load(AutoConfig, "configuration")
    _check_quantisation(checkpoint, config)
    return json.dumps(_facts(checkpoint, config)).encode()


def is_encoder(config: Any) -> bool:
    """BERT and its kin can also be built as decoders."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    decodes = any(getattr(config, name, False) for name in ("is_decoder", "causal"))
    return type(config) in MODEL_FOR_MASKED_LM_MAPPING and not (
        decodes or config.is_encoder_decoder
    )


def _labels(config: Any) -> list[str]:
    has_head = any(
        name.endswith("ForSequenceClassification") for name in config.architectures or ()
    )
    return [str(config.id2label[i]) for i in range(config.num_labels)] if has_head else []


def model_class(config: Any) -> Any:
    """Some models that also read images, such as Mistral 3, are listed only as such."""
    import transformers as library

    if is_encoder(config):
        return (
            library.AutoModelForSequenceClassification
            if _labels(config)
            else library.AutoModelForMaskedLM
        )
    listed = type(config) in library.MODEL_FOR_CAUSAL_LM_MAPPING
    sees = type(config) in library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return (
        library.AutoModelForImageTextToText if sees and not listed else library.AutoModelForCausalLM
    )


def _fetch_configuration(name: str, revision: str | None) -> Path:
    try:
        return fetch(name, "config.json", revision)
    except UserError:
        with suppress(UserError):
            return fetch(name, PEFT_CONFIG, revision)
        raise


def _peft_adapter(checkpoint: Checkpoint) -> Checkpoint:
    """It has the facts of its base, whose files belong to its identity."""
    file = (
        checkpoint.folder / PEFT_CONFIG
        if checkpoint.folder
        else fetch(checkpoint.source, PEFT_CONFIG, checkpoint.revision)
    )
    with reading(checkpoint.source, "adapter"):
        settings = json.loads(file.read_bytes())
        named = settings["base_model_name_or_path"]
        source = Path(named) if Path(named).exists() else named
        if isinstance(source, Path) and (source / PEFT_CONFIG).exists():
            raise ValueError("its base is an adapter too")
    base = locate_pretrained(source, settings.get("revision"), trusted=checkpoint.trusted)
    identity = {
        name: getattr(checkpoint, name) for name in ("revision", "source", "folder", "stamp")
    }
    return replace(base, base=base, **identity)


def _check_quantisation(checkpoint: Checkpoint, whole: Any) -> None:
    """transformers passes over a method that it does not know, and loads the bare integers."""
    for config in (whole, whole.get_text_config()):
        if stated := getattr(config, "quantization_config", None):
            from transformers.quantizers.auto import AutoHfQuantizer

            with reading(checkpoint.source, "quantisation"):
                if not AutoHfQuantizer.supports_quant_method(stated):
                    raise UserError(
                        f"`{checkpoint.source}` is quantised by `{stated.get('quant_method')}`, "
                        "which transformers cannot undo",
                        "name an unquantised checkpoint, or upgrade transformers",
                    )


def described(checkpoint: Checkpoint, whole: Any) -> Checkpoint:
    return replace(checkpoint, **_facts(checkpoint, whole))


def _facts(checkpoint: Checkpoint, whole: Any) -> dict[str, Any]:
    config = whole.get_text_config()
    sized = all(hasattr(config, name) for name in ("num_hidden_layers", "hidden_size"))
    if not sized or whole.is_encoder_decoder:
        kind = whole.model_type
        raise UserError(
            f"`{checkpoint.source}` is a {kind}, which is no causal language model or encoder"
        )
    context = getattr(config, "max_position_embeddings", None)
    extents = extents_of(config)
    if context and config.model_type.startswith(_LIKE_ROBERTA):
        context -= 1 + (config.pad_token_id or 0)
    return {
        "own_code": checkpoint.trusted and hasattr(whole, "auto_map"),
        "n_layers": config.num_hidden_layers,
        "width": extents["residual"].width,
        "family": config.model_type,
        "extents": extents,
        "is_encoder": is_encoder(whole),
        "has_output_layer": not is_encoder(whole)
        or any(re.search("LM|PreTraining", name) for name in whole.architectures or ["LM"]),
        "is_classifier": any("Classification" in name for name in whole.architectures or ()),
        "labels": _labels(whole),
        "context": context if context and context > 0 else None,
        "vocabulary": getattr(config, "vocab_size", 0),
    }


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
    except UserError:
        raise
    except Exception as error:  # a damaged file fails in any way
        cause = first_line(error)
        hint = "studyc runs causal language models and encoders that transformers loads"
        if "trust_remote_code" in str(error):
            cause = "it brings code of its own"
            hint = "if you have read that code and trust it, pass `--trust-remote-code`"
        elif is_out_of_memory(error):
            hint = "use a smaller `dtype`, or spread the model with `--device-map auto`"
        elif isinstance(error, OSError | SafetensorError):
            hint = "check that its files are whole, and that you are online and have access"
        raise UserError(f"cannot load the {part} of `{source}`: {cause}", hint) from None
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def fetch(name: str, file: str, revision: str | None) -> Path:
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
        hint = "name a model in the format of transformers, or one file as OWNER/NAME/FILE"
        raise UserError(f"`{name}` has no {file}", hint) from None
    except OSError as error:
        raise Unreachable(
            f"`{name}` cannot be fetched from the hub: {first_line(error.__cause__ or error)}",
            "check its name, your connection and your access, or point `source` at a local folder",
        ) from None


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for entry in sorted(path.iterdir()):
        if entry.name.startswith(".") or entry.suffix == ".md":
            continue
        if entry.is_file():
            files.append(entry)
        elif entry.is_dir() and not path.resolve().is_relative_to(entry.resolve()):
            files += [] if any((entry / mark).exists() for mark in _APART) else _files_of(entry)
    return files


def identity_of(path: Path) -> dict[str, Any]:
    files = _files_of(path)
    digest = hashlib.sha256()
    stamp = stamp_of(files)
    for file, (size, modified) in zip(files, stamp, strict=True):
        digest.update(
            f"{file.relative_to(path).as_posix() if path.is_dir() else ''}:{size}:".encode()
        )
        if size > _HASHED_IN_FULL:
            digest.update(str(modified).encode())
        else:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return {"revision": digest.hexdigest()[:40], "stamp": stamp}

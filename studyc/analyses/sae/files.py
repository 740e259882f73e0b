"""Finds the files that SAELens and sparsify save, and reads what they say of themselves."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from studyc.core.files import Stamp, check_unchanged, stamp_of
from studyc.core.sites import Site
from studyc.errors import UserError, first_line, listing
from studyc.models.checkpoints import Unreachable, fetch, identity_of
from studyc.spec.limits import Limit

from .methods.design import Design, Scaling

if TYPE_CHECKING:
    from torch import Tensor

WEIGHTS = Limit(4_000_000_000, "width × features of an autoencoder", "name a smaller one")

_SETTINGS, _SAELENS, _SPARSIFY = "cfg.json", "sae_weights.safetensors", "sae.safetensors"
_FORMATS = f"studyc reads {_SETTINGS} with SAELens's {_SAELENS} or sparsify's {_SPARSIFY}"
_BIASES = {
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}
# What follows a block's number, in the names of TransformerLens's hooks and of modules.
_PARTS = {
    **dict.fromkeys(("", "hook_resid_pre", "hook_resid_post"), "residual"),
    **dict.fromkeys(("hook_attn_out", "attn", "attention", "self_attn"), "attention"),
    **dict.fromkeys(("hook_mlp_out", "mlp"), "mlp"),
    "mlp.hook_post": "neurons",
}


@dataclass(frozen=True)
class Saved:
    """One autoencoder. The revision identifies its files, wherever they are kept."""

    revision: str
    within: str
    """Its folder in a repository of the hub."""
    design: Design
    source: str = field(compare=False)
    hook: str = field(compare=False)
    file: str = field(compare=False)
    stamp: Stamp | None = field(compare=False, default=None)
    """Of a local file of weights."""

    @property
    def site(self) -> Site | None:
        """The one that it was trained on, if it says."""
        if not (named := re.fullmatch(r"(?:\w+\.)*(?:blocks|layers|h)\.(\d+)\.?(.*)", self.hook)):
            return None
        if named[2] not in _PARTS:
            hint = "an autoencoder can be of the residual stream, attention, an MLP or its neurons"
            raise UserError(f"`{self.source}` reads `{self.hook}`, which is no site", hint)
        layer = int(named[1]) - (named[2] == "hook_resid_pre")
        return Site(layer, "embeddings" if layer < 0 else _PARTS[named[2]])

    def load(self) -> dict[str, "Tensor"]:
        """Under SAELens's names."""
        from safetensors.torch import load_file

        weights = load_file(self.checked_path())
        if self.file == _SPARSIFY:
            weights["W_enc"], weights["b_enc"] = (
                weights.pop("encoder.weight").T,
                weights.pop("encoder.bias"),
            )
        if ((scaling := weights.pop("scaling_factor", None)) is not None) and (scaling != 1).any():
            raise UserError(f"`{self.source}` has a fine-tuned `scaling_factor`", _FORMATS)
        return weights

    def checked_path(self) -> Path:
        """Of the weights, which are downloaded if need be, and must have the stated shapes."""
        from safetensors import SafetensorError, safe_open

        if self.stamp is None:
            repository = self.source.removesuffix(f"/{self.within}")
            path = fetch(
                repository, "/".join(filter(None, (self.within, self.file))), self.revision
            )
        else:
            check_unchanged(path := Path(self.source, self.file), self.stamp, stamp_of([path]))
        try:
            with safe_open(path, "np") as file:
                names = set(file.keys()) - {"scaling_factor"}
                shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
        except (OSError, SafetensorError) as error:
            raise UserError(f"cannot read {path}: {first_line(error)}", _FORMATS) from None
        if wrong := sorted({name for name, _ in shapes.items() ^ self._shapes.items()}):
            raise UserError(f"{path} does not fit {_SETTINGS} in {listing(wrong)}", _FORMATS)
        return path

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        width, count = self.design.width, self.design.n_features
        shapes: dict[str, tuple[int, ...]] = {"W_dec": (count, width), "b_dec": (width,)}
        if self.file == _SPARSIFY:
            return shapes | {"encoder.weight": (count, width), "encoder.bias": (count,)}
        biases = dict.fromkeys(_BIASES[self.design.architecture], (count,))
        return shapes | {"W_enc": (width, count)} | biases


def in_folder(folder: Path) -> list[Saved]:
    """The one in a folder, or else those in the folders within it."""
    files = [file for file in [folder / _SETTINGS] if file.is_file()]
    if not (files := files or sorted(folder.glob(f"*/{_SETTINGS}"))):
        raise UserError(f"there is no {_SETTINGS} in {folder}, or in a folder of it", _FORMATS)
    return [_local(f.parent, stamp_of([f, *f.parent.glob("*.safetensors")])) for f in files]


@lru_cache(maxsize=256)  # its checksum takes seconds
def _local(folder: Path, _: Stamp) -> Saved:
    design, hook, file = _described(folder / _SETTINGS, folder.name)
    if not (folder / file).is_file():
        raise UserError(f"there is no {file} in {folder}", _FORMATS)
    identity = identity_of(folder / file)
    saved = Saved(identity["revision"], "", design, str(folder), hook, file, identity["stamp"])
    saved.checked_path()
    return saved


def on_the_hub(source: str, revision: str | None) -> Saved:
    """`OWNER/NAME`, with any folder after it. Only its settings are downloaded."""
    parts = source.strip("/").split("/")
    try:
        path = fetch("/".join(parts[:2]), "/".join([*parts[2:], _SETTINGS]), revision)
    except UserError as error:
        hint = "name a folder beside the study, or one autoencoder's as OWNER/NAME/FOLDER"
        raise type(error)(
            error.message, error.hint if isinstance(error, Unreachable) else hint
        ) from None
    design, hook, file = _described(path, parts[-1])
    # The hub's cache names each snapshot by its commit.
    commit = path.parents[len(parts) - 2].name
    return Saved(commit, "/".join(parts[2:]), design, "/".join(parts), hook, file)


def _described(path: Path, folder: str) -> tuple[Design, str, str]:
    """With the hook that it reads, and the file of its weights."""
    try:
        settings = json.loads(path.read_bytes())
        if "d_sae" in settings:
            settings = (settings.get("metadata") or {}) | settings
            hook = settings.get("hook_name") or settings.get("hook_point") or ""
            found = _of_saelens(settings), str(hook), _SAELENS
        else:
            found = _of_sparsify(settings), folder, _SPARSIFY
    except KeyError as error:
        raise UserError(f"{path} does not state {error}", _FORMATS) from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(f"cannot use {path}: {first_line(error)}", _FORMATS) from None
    WEIGHTS.check(found[0].width * found[0].n_features, str(path.parent))
    return found


def _of_saelens(settings: dict[str, Any]) -> Design:
    """Before its version 6, top-k was an activation function of the standard architecture."""
    options = settings.get("activation_fn_kwargs") or {}
    function = settings.get("activation_fn_str") or settings.get("activation_fn") or "relu"
    architecture = "topk" if function == "topk" else settings.get("architecture", "standard")
    # A constant factor, which `true` also means, is folded into the weights when they are saved.
    stated = settings.get("normalize_activations") or "none"
    scaling: Any = "none" if stated in (True, "expected_average_only_in") else stated
    _require("architecture", architecture, tuple(_BIASES))
    _require("activation_fn", function, ("relu", "topk"))
    _require("normalize_activations", scaling, get_args(Scaling))
    _require("signed", options.get("signed", False), (False,))
    loading = settings.get("model_from_pretrained_kwargs") or {}
    return Design(
        architecture,
        int(settings["d_in"]),
        int(settings["d_sae"]),
        k=int(options.get("k") or settings["k"]) if architecture == "topk" else 0,
        subtracts_bias=settings.get("apply_b_dec_to_input", True),
        rescales=settings.get("rescale_acts_by_decoder_norm", False),
        scaling=scaling,
        centres=loading.get("center_writing_weights", False),
    )


def _of_sparsify(settings: dict[str, Any]) -> Design:
    _require("activation", settings.get("activation", "topk"), ("topk",))
    for key in ("transcode", "skip_connection", "signed"):
        _require(key, settings.get(key, False), (False,))
    width = int(settings["d_in"])
    count = settings.get("num_latents") or width * settings["expansion_factor"]
    return Design("topk", width, int(count), k=int(settings["k"]))


def _require(key: str, value: Any, known: tuple[Any, ...]) -> None:
    if value not in known:
        options = " or ".join(map(json.dumps, known))
        raise ValueError(f"its `{key}` is {json.dumps(value)}, and can only be {options}")

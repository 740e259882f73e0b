"""Loads a model's weights onto one device, or spreads them over several."""

import weakref
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from studyc.errors import UserError, listing
from studyc.models.checkpoints import Weights, reading
from studyc.models.devices import Placement
from studyc.models.othello_gpt import load_file


def load_module(weights: Weights, placement: Placement) -> Any:
    checkpoint, dtype = weights.checkpoint, getattr(torch, weights.dtype)
    if checkpoint.file is not None:
        converted: Any = load_file(checkpoint.file)
        checkpoint.check_unchanged()
        return converted.to(placement.device, dtype)

    options: dict[str, Any] = {"dtype": dtype, "output_loading_info": True}
    if placement.device_map is None:
        module, report = checkpoint.load(AutoModelForCausalLM, "weights", **options)
        with reading(checkpoint.source, "weights"):
            module.to(placement.device)
    else:
        offloaded = TemporaryDirectory(prefix="studyc-")
        options |= {"device_map": placement.device_map, "offload_folder": offloaded.name}
        try:
            module, report = checkpoint.load(AutoModelForCausalLM, "weights", **options)
        except UserError as error:
            hint = "the model must fit its device map, which must name each module once"
            raise UserError(error.message, hint) from None
        weakref.finalize(module, offloaded.cleanup)
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"`{checkpoint.source}` lacks the weights {listing(missing, 3)}",
            "name a checkpoint of the whole language model, with its output layer",
        )
    return module

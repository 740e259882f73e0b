"""Writes minilm.npz: each city's mean activation in all-MiniLM-L6-v2 (Apache 2.0), by layer."""

import csv
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

SOURCE = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS = (0, 5)
HERE = Path(__file__).parent

with (HERE / "cities.csv").open(encoding="utf-8", newline="") as file:
    cities = [row["city"] for row in csv.DictReader(file)]

batch = AutoTokenizer.from_pretrained(SOURCE)(cities, padding=True, return_tensors="pt")
with torch.inference_mode():
    states = AutoModel.from_pretrained(SOURCE)(**batch, output_hidden_states=True).hidden_states

shares = (batch.attention_mask / batch.attention_mask.sum(dim=1, keepdim=True))[..., None]
# The first hidden state is the embedding, so the output of block L is state L + 1.
means = {str(layer): (shares * states[layer + 1]).sum(dim=1).half().numpy() for layer in LAYERS}
np.savez(HERE / "minilm.npz", **means)

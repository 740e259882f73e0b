"""DAS of rank 1 at every layer of pythia-70m, beside pyvene and plain hooks.

All train for 100 steps of 4 pairs on `causal-direction`, and score its test pairs. studyc's time is
that of all its steps, with the model loaded. A peer computes only the last token's logits.
"""

import argparse
from contextlib import suppress
from tempfile import TemporaryDirectory
from time import process_time
from unittest import mock

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

import studyc
from benchmarks.timing import print_setup
from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.core.shipped import shipped
from studyc.models.devices import Placement, choose_hardware
from studyc.models.language_model import LanguageModel

SOURCE, STEPS, BATCH = "EleutherAI/pythia-70m", 100, 4
POSITIONS = {"last": -1, "field:opening": 1}


class Stop(Exception):
    pass


class Hooks:
    def __init__(self, model, layer):
        self.model, self.block = model, model.gpt_neox.layers[layer]
        linear = torch.nn.Linear(model.config.hidden_size, 1, bias=False)
        self.trained = torch.nn.utils.parametrizations.orthogonal(linear)

    def parameters(self):
        return self.trained.parameters()

    def __call__(self, base, source, at):
        donated = []

        def keep(_, __, x):
            donated.append(x[:, at])
            raise Stop

        def patch(_, __, x):
            x, basis = x.clone(), self.trained.weight
            x[:, at] += (donated[0] - x[:, at]) @ basis.T @ basis
            return x

        with self.block.register_forward_hook(keep), torch.no_grad(), suppress(Stop):
            self.model(source, use_cache=False)
        with self.block.register_forward_hook(patch):
            return self.model(base, logits_to_keep=1, use_cache=False).logits[:, -1]


class Pyvene:
    def __init__(self, model, layer):
        import pyvene

        where = {"layer": layer, "component": "block_output", "low_rank_dimension": 1}
        config = pyvene.IntervenableConfig(where, pyvene.LowRankRotatedSpaceIntervention)
        self.model = pyvene.IntervenableModel(config, model)

    def parameters(self):
        return self.model.get_trainable_parameters()

    def __call__(self, base, source, at):
        inputs = ({"input_ids": ids, "logits_to_keep": 1} for ids in (base, source))
        where = {"sources->base": at % base.shape[1]}
        return self.model(next(inputs), list(inputs), where, use_cache=False)[1].logits[:, -1]


PEERS = {"hooks": Hooks, "pyvene": Pyvene}


def search(peer, model, at, parts):
    """The mean log-odds that its patch adds on the test pairs."""
    optimizer = torch.optim.Adam(peer.parameters(), lr=0.005)
    schedule = get_linear_schedule_with_warmup(optimizer, STEPS // 10, STEPS)
    base, source, _, aimed = parts["train"]
    for rows in torch.randperm(len(base))[: STEPS * BATCH].view(STEPS, BATCH):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            peer(base[rows], source[rows], at), aimed[rows]
        ).backward()
        optimizer.step()
        schedule.step()
    base, source, own, aimed = parts["test"]
    with torch.no_grad():
        moved = peer(base, source, at) - model(base, logits_to_keep=1).logits[:, -1]
    return (moved.gather(1, aimed[:, None]) - moved.gather(1, own[:, None])).mean().item()


def ours(position):
    """Seconds, each layer's log-odds, and the examples with their parts."""
    study = studyc.load(shipped("studies") / "causal-direction.yaml")
    task = study["tasks"]["licensing"]
    # The peers need prompts of one length.
    task["examples"]["grid"] |= {"person": ["nurse", "pilot", "singer", "lawyer", "driver"]}
    task["examples"]["grid"] |= {"verb": ["followed", "visited", "trusted", "called", "helped"]}
    task["examples"]["grid"] |= {"people": ["guests", "guards", "workers", "students", "doctors"]}
    task["examples"]["sample"] = 580
    task["read_at"] = position
    study["probes"], study["interventions"] = {"search": study["probes"]["search"]}, {}
    with TemporaryDirectory() as folder:
        ready = prepare(read(study), folder, choose_hardware("cpu"), trusted=False, must_reach=True)
        model = LanguageModel.load(ready.models[0].origin, Placement("cpu"))
        with mock.patch.object(LanguageModel, "load", return_value=model):
            start = process_time()
            compute(ready, ready.plan, "cpu")
            seconds = process_time() - start
        studyc.run(study, out=folder, device="cpu", report=False)
        odds = studyc.sql(folder, "SELECT log_odds FROM interchanges ORDER BY layer").rows
        return seconds, np.ravel(odds), studyc.sql(folder, "FROM examples").records()


def tensors(examples):
    tokenizer = AutoTokenizer.from_pretrained(SOURCE)

    def ids(texts):
        return torch.tensor([[tokenizer.bos_token_id, *row] for row in tokenizer(texts).input_ids])

    def flipped(text):
        opening, rest = text.split(" ", 1)
        return f"{'No' if opening == 'The' else 'The'} {rest}"

    def part(rows):
        texts = [row["text"] for row in rows]
        labels = (ids([f" {row[key]}" for row in rows])[:, 1] for key in ("answer", "foil"))
        return ids(texts), ids(list(map(flipped, texts))), *labels

    return {name: part([e for e in examples if e["split"] == name]) for name in ("train", "test")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at", nargs="+", choices=POSITIONS, default=list(POSITIONS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    print_setup("transformers")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(SOURCE, dtype=torch.float32).requires_grad_(False)
    for position in arguments.at:
        seconds, odds, examples = ours(position)
        print(f"{position}: studyc {seconds:.1f} CPU s, log-odds {odds.mean():.2f}", flush=True)
        for kind in map(PEERS.get, arguments.peers):
            parts, start = tensors(examples), process_time()
            found = [
                search(kind(model, n), model, POSITIONS[position], parts) for n in range(len(odds))
            ]
            taken = process_time() - start
            figures = f"{taken:.1f} CPU s, {taken / seconds:.1f}×, log-odds {np.mean(found):.2f}"
            print(f"{position}: {kind.__name__} {figures}", flush=True)

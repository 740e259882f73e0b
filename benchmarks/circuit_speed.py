"""The time to score all of GPT-2's edges on the indirect-object study, in plain forward passes.

A plain pass is one batch of all the prompts through transformers, with the last token's logits.
"""

import argparse
from functools import partial
from tempfile import TemporaryDirectory
from unittest import mock

import torch

import studyc
from benchmarks.timing import print_setup, timed
from studyc.api.arrays import compute
from studyc.api.preparing import prepare, read
from studyc.core.plan import Plan
from studyc.core.shipped import shipped
from studyc.engine.executor import Executor
from studyc.models.circuits import checked_wiring
from studyc.models.devices import Placement, choose_hardware
from studyc.models.edges import score_edges
from studyc.models.language_model import LanguageModel

COUNTERFACTUALS = {
    "the other name hands it over": {"subject": "taker"},
    "three other names": {"first": "'Tom'", "second": "'Mary'", "subject": "'Paul'"},
}


def fastest(work, times=2):
    return min(timed(work)[0] for _ in range(times))


def search(folder, changed, method):
    """The step that scores the edges, and a context that has its inputs."""
    study = studyc.load(shipped("studies") / "indirect-object.yaml") | {"probes": {}}
    study["tasks"]["giving"] |= {"keep": "all", "counterfactuals": {"other": {"set": changed}}}
    study["interventions"] = {
        "c": {"type": "circuit", "from": "other", "part": "all", "method": method}
    }
    ready = prepare(read(study), folder, choose_hardware("cpu"))
    [step] = (step for step in ready.plan.steps if step.kind == "edge_scores")
    earlier = ready.plan.steps[: ready.plan.steps.index(step)]
    compute(ready, Plan(earlier, (), {}, ()), "cpu")
    return step, Executor(ready.index, Placement("cpu"))


def beside_transformer_lens(step, context):
    """Its seconds for the first pair, since it scores each alone. The two sums must agree."""
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.tools.analysis import EdgeAttributionConfig, attribution_patch

    model = context.model(step.weights)
    measurement, sources = step.measured.asked([0], context)
    [(_, ours)] = score_edges(model, checked_wiring(model), measurement, sources, None)
    answer, foil = (member.tokens[0] for member in measurement.members[0])
    peer = TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu").eval()
    seconds, theirs = timed(
        lambda: attribution_patch(
            peer,
            torch.tensor([sources[0].tokens]),
            torch.tensor([measurement.queries[0].tokens]),
            lambda logits: logits[..., -1, answer].sum() - logits[..., -1, foil].sum(),
            EdgeAttributionConfig("edge"),
        )
    )
    totals = sum(theirs.edge_scores.values()), ours.sum().item()
    assert abs(totals[0] - totals[1]) < 1e-3 * abs(totals[1]), totals
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="store_true", help="times TransformerLens instead")
    options = parser.parse_args()
    print_setup("transformers")
    with TemporaryDirectory() as folder:
        step, context = search(folder, {"subject": "taker"}, "eap")
        model = context.model(step.weights)
        prompts = torch.tensor(
            [each.prompt for each in step.measured.prompts.tokens.examples(context)]
        )
        with torch.inference_mode():
            plain = fastest(
                partial(model.network.module, prompts, logits_to_keep=1, use_cache=False)
            )
        print(f"A plain pass of {len(prompts)} prompts of {prompts.shape[1]} tokens: {plain:.2f} s")
        if options.peer:
            seconds = beside_transformer_lens(step, context) * len(prompts)
            print(f"TransformerLens, eap: {seconds:.0f} s, {seconds / plain:.0f} passes")
            return
        for name, changed in COUNTERFACTUALS.items():
            for method in ("eap", "eap_ig"):
                with mock.patch.object(LanguageModel, "load", return_value=model):
                    step, context = search(folder, changed, method)
                    context.should_save = lambda: False
                    context.saved = lambda _: []
                    seconds = fastest(partial(step.compute, context))
                print(
                    f"{name}, {method}: {seconds:.1f} s, {seconds / plain:.1f} passes", flush=True
                )


if __name__ == "__main__":
    main()

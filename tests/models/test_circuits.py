"""Edge scores and circuits, against a plain implementation and finite differences."""

import numpy as np
import pytest
import torch

from studyc.core.graph import Graph
from studyc.errors import UserError
from studyc.models.anatomy import ANATOMIES
from studyc.models.circuits import checked_wiring, run_circuits
from studyc.models.edges import score_edges
from studyc.models.encoded import Choices, Encoded
from studyc.models.language_model import LanguageModel
from studyc.models.measures import Measurement
from studyc.models.paired import SourcePrompt
from tests.support.circuits import plain_run
from tests.support.models import tiny_of_family

FAMILIES = [k for k, a in ANATOMIES.items() if a.adds_up and a.qkv and k != "modernbert"]
# Each is a base, its source, and the source's token for each of the base's.
PAIRS = [
    ((5, 6, 7, 8, 9), (5, 6, 20, 8, 9), range(5)),
    ((5, 6, 11, 8), (5, 6, 21, 22, 8), (0, 1, 3, 4)),
    ((12, 13, 14, 15), (23, 15), (0, 0, 0, 1)),
]
ANSWER, FOIL = 30, 31


def with_other_norms(module):
    """New norms have a gain of one and no bias, which would hide a fault in either."""
    for name, parameter in module.named_parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter) * ("router" not in name)
    return module


def asked(answers=((ANSWER,),)):
    examples = [Encoded(base, (), range(len(base))) for base, *_ in PAIRS]
    choices = [Choices(answers, ((FOIL,),))] * len(PAIRS)
    sources = [SourcePrompt(*pair[1:]) for pair in PAIRS]
    return Measurement(examples, choices, ["logit_difference"]), sources


def scores_of(model, wiring, steps, **options):
    scores = torch.zeros(len(PAIRS), wiring.graph.n_edges)
    for examples, of_examples in score_edges(model, wiring, *asked(**options), steps):
        scores[examples] = of_examples
    return scores


def difference(log_probabilities):
    return log_probabilities[ANSWER] - log_probabilities[FOIL]


@pytest.fixture(scope="module", params=FAMILIES)
def wired(request):
    model = LanguageModel(with_other_norms(tiny_of_family(request.param)))
    return model, checked_wiring(model)


def test_circuits_equal_the_model_the_counterfactual_and_plain_ones(wired):
    model, wiring = wired
    graph, rng = wiring.graph, np.random.default_rng(0)
    circuits = [rng.random(graph.n_edges) < share for share in (1, 0, 0.4, 0.9)]
    values = run_circuits(model, wiring, *asked(), circuits)
    for (base, source, origins), (full, empty, *others) in zip(PAIRS, values, strict=True):
        for value, tokens in ((full, base), (empty, source)):
            logits = model.network.module(torch.tensor([tokens])).logits
            assert value == pytest.approx(difference(logits[0, -1]).item(), abs=1e-4)
        of_source = plain_run(model.network, graph, source)[1][:, origins]
        for circuit, value in zip(circuits[2:], others, strict=True):
            outside = torch.tensor(graph.matrix(~circuit)).float()

            def added(target, outputs, outside=outside, of_source=of_source):
                changes = of_source[: len(outputs)] - torch.stack(outputs)
                return torch.tensordot(outside[target, : len(outputs)], changes, 1)

            plain = plain_run(model.network, graph, base, added)[0]
            assert value == pytest.approx(difference(plain).item(), abs=2e-4)


@pytest.mark.parametrize("steps", [None, 2])
def test_scores_equal_those_of_a_stream_for_each_target(wired, steps):
    model, wiring = wired
    network, graph = model.network, wiring.graph
    for (base, source, origins), scores in zip(PAIRS, scores_of(model, wiring, steps), strict=True):
        of_base = plain_run(network, graph, base)[1]
        changes = plain_run(network, graph, source)[1][:, origins] - of_base
        nudges = torch.zeros(len(graph.n_feeding), *changes.shape[1:], requires_grad=True)
        for share in (1, 0.5) if steps else (0,):
            embeddings = of_base[0] + share * changes[0]
            run = plain_run(network, graph, base, lambda t, _, x=nudges: x[t], embeddings)
            difference(run[0]).backward()
        plain = (nudges.grad.flatten(1) @ changes.flatten(1).T / (steps or 1))[graph.ends]
        assert plain.abs().max() > 0.02
        torch.testing.assert_close(scores, plain, atol=2e-4, rtol=1e-3)


def test_scores_equal_finite_differences(wired):
    model, wiring = wired
    network, graph, (base, source, _) = model.network, wiring.graph, PAIRS[0]
    changes = plain_run(network, graph, source)[1] - plain_run(network, graph, base)[1]
    scores = scores_of(model, wiring, None)[0]
    for edge in scores.abs().argsort(descending=True)[:40:5].tolist():
        target, origin = (ends[edge] for ends in graph.ends)

        def moved(share, target=target, change=changes[origin]):
            def added(at, _):
                return share * change * float(at % len(graph.n_feeding) == target)

            return difference(plain_run(network, graph, base, added)[0]).item()

        assert (moved(0.004) - moved(-0.004)) / 0.008 == pytest.approx(
            scores[edge].item(), abs=3e-3, rel=0.02
        )


@pytest.mark.parametrize("steps", [None, 3])
def test_batches_and_shared_prefixes_change_nothing_with_answers_of_several_tokens(steps):
    results = []
    for is_fast in (True, False):
        model = LanguageModel(tiny_of_family("llama"), fast=is_fast)
        model.batch_tokens = 1024 if is_fast else 1
        wiring, answers = checked_wiring(model), ((30, 40), (32, 41, 42))
        circuit = np.random.default_rng(0).random(wiring.graph.n_edges) < 0.5
        values = run_circuits(model, wiring, *asked(answers), [circuit])
        results.append((scores_of(model, wiring, steps, answers=answers), values))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_many_steps_make_the_edges_from_the_input_add_up_to_the_whole_change():
    model = LanguageModel(tiny_of_family("llama"))
    wiring = checked_wiring(model)
    whole = np.ones(wiring.graph.n_edges, dtype=bool)
    full, empty = run_circuits(model, wiring, *asked(((30, 40),)), [whole, ~whole])[0]
    scores = scores_of(model, wiring, 200, answers=((30, 40),))[0]
    from_input = scores[wiring.graph.ends[1] == 0].sum()
    torch.testing.assert_close(from_input, empty - full, atol=0.03, rtol=0)


def test_a_model_whose_stream_is_no_sum_is_refused_by_name():
    module = tiny_of_family("llama")
    module.model.layers[0].register_forward_hook(lambda *call: 2 * call[2])
    with pytest.raises(
        UserError, match="LlamaForCausalLM has a residual stream that is not the sum"
    ):
        checked_wiring(LanguageModel(module))


def test_gpt2_has_the_published_number_of_edges():
    assert Graph(12, 12, 12).n_edges == 32_491


@pytest.mark.parametrize("graph", [Graph(3, 4, 2), Graph(3, 2, 2, is_parallel=True)])
def test_pruning_leaves_the_edges_of_whole_paths(graph):
    def nodes_of(target):
        name, _, _ = target.partition("<")
        layer, is_group, group = name.partition(".g")
        return {f"{layer}.h{2 * int(group) + n}" for n in (0, 1)} if is_group else {name}

    edges = [
        (graph.source_names[s], nodes_of(graph.target_names[t]))
        for t, s in zip(*graph.ends, strict=True)
    ]
    for seed in range(20):
        circuit = np.random.default_rng(seed).random(graph.n_edges) < 0.12
        fed, used = {"input"}, {"logits"}
        for _ in range(8):
            for source, targets in (edges[index] for index in np.flatnonzero(circuit)):
                fed |= targets if source in fed else set()
                used |= {source} if targets & used else set()
        on_paths = [source in fed and bool(targets & used) for source, targets in edges]
        assert (graph.pruned(circuit) == circuit & on_paths).all()

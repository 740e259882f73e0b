"""Estimates how long a run takes, from each step's work and a short measurement of this machine."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise, starmap
from time import perf_counter

from studyc.core.steps import Artifact, Batch, Step
from studyc.core.work import DataSizes, Work
from studyc.models.checkpoints import Weights
from studyc.models.encoded import Encoded
from studyc.models.queries import common_length
from studyc.planning.checking import CheckedStudy
from studyc.planning.footprint import count_parameters, sizes_of
from studyc.planning.models import ResolvedModel
from studyc.steps.tokenize import examples_in

_SAMPLED = 32
_TRIES = 5
_PYTHON_LOOP = 0.03  # seconds, on the machine that `Work.seconds` are stated for
_START_AND_REPORT, _CACHED_RUN = 8.0, 1.5  # such seconds
_LOADED_IN_A_SECOND = 5e8  # parameters
_IN_PRODUCTS = 0.8  # the share of a model's time


def estimate_seconds(
    checked: CheckedStudy,
    models: list[ResolvedModel],
    steps: Sequence[Step],
    tokens: Mapping[Step, Artifact],
    device: str,
    *,
    with_start: bool = True,
) -> float | None:
    """Of `steps` in one process, as if every example were kept. None without every model."""
    if not all(model.reachable for model in models):
        return None
    encoded = cache(lambda step: examples_in(tokens[step]))
    sample = cache(lambda step: (all_ := encoded(step))[:: -(-len(all_) // _SAMPLED)])
    n_tokens = cache(lambda step: _tokens_run(encoded(step)))
    slowness = _fastest(_add_up) / _PYTHON_LOOP
    speed = cache(lambda dtype: _speed(device, dtype))

    def seconds(work: Work, weights: Weights | None) -> float:
        total = slowness * work.seconds + (work.products and work.products / speed("float32"))
        if weights is not None:
            design = weights.checkpoint
            head = design.vocabulary * design.width
            block = count_parameters(design).in_blocks / design.n_layers
            products = 2 * (work.block_tokens * block + work.logits * head)
            total += products / speed(weights.dtype) / _IN_PRODUCTS
        return total

    unshared = 0.0
    shared = defaultdict[Batch, float](float)
    by_label = {m.label: m for m in models}
    for step in steps:
        depth = step.model.checkpoint.n_layers if step.model else 0
        work = step.work(DataSizes(*sizes_of(step, checked, by_label), depth, sample, n_tokens))
        unshared += seconds(work, step.model)
        if work.shared is not None:
            shared[step.batch] = max(shared[step.batch], seconds(work.shared, step.model))
    loaded = sum(count_parameters(w.checkpoint).total for w in {step.model for step in steps} if w)
    fixed = (_START_AND_REPORT if steps else _CACHED_RUN) + loaded / _LOADED_IN_A_SECOND
    return with_start * slowness * fixed + unshared + sum(shared.values())


def _tokens_run(examples: Sequence[Encoded]) -> int:
    """A causal model runs each distinct prefix once, and an encoder each distinct text."""
    if not examples[0].is_causal:
        return sum(map(len, {example.prompt for example in examples}))
    texts = sorted({example.prompt + example.answer for example in examples})
    return sum(map(len, texts)) - sum(starmap(common_length, pairwise(texts)))


def _speed(device: str, dtype: str) -> float:
    """Multiplications and additions in a second, in a product like those of a model."""
    import torch

    size = 1024 if device == "cpu" else 4096
    weights = torch.ones(size, size, dtype=getattr(torch, dtype), device=device)
    return size**3 / _fastest(lambda: (weights[: size // 2] @ weights.T)[0, 0].item())


def _add_up() -> None:
    total = 0
    for number in range(1_000_000):
        total += number


def _fastest(work: Callable[[], object]) -> float:
    def seconds() -> float:
        start = perf_counter()
        work()
        return perf_counter() - start

    return min(seconds() for _ in range(_TRIES))

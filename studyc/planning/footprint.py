"""Estimates the disk and memory of a run from the sizes of its largest arrays."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studyc.methods.strict.ownership import MOST_ENTRIES
from studyc.models.checkpoints import Weights, count_parameters
from studyc.planning.checking import CheckedStudy
from studyc.planning.subjects import Subject
from studyc.steps.base import Batch, Step
from studyc.steps.capture import Capture
from studyc.steps.decodability import Decodability
from studyc.steps.selection import Keep
from studyc.steps.stored import Import
from studyc.steps.strict.causal_use import StrictCausalUse
from studyc.steps.strict.ownership import StrictOwnership
from studyc.steps.synthetic import Synthesize
from studyc.steps.trained.feeds import GameFeed
from studyc.steps.trained.training import Train
from studyc.tasks.concepts import EMPTY
from studyc.tasks.othello.games import CONTEXT

# Measured, and rounded up.
_DATABASE_AND_REPORT = 20_000_000
_STEP = 10_000  # an artifact with a few rows, and those rows in the database
_EXAMPLE = 1000  # its row, tokens and grade
_LIBRARIES = 1_000_000_000
_STEP_IN_MEMORY = 10_000


@dataclass(frozen=True)
class Footprint:
    """In bytes, for the steps that are not cached."""

    disk_least: int
    """Activations and trained probes, whose sizes are known."""
    disk_most: int
    """As if every concept were decodable at its full rank."""
    memory: int
    """Of one process at its peak, apart from the model."""


def estimate(checked: CheckedStudy, subjects: list[Subject], steps: Sequence[Step]) -> Footprint:
    widths = {subject.label: subject.width for subject in subjects}
    least, rest, largest = 0, _DATABASE_AND_REPORT + len(steps) * _STEP, 0
    held: dict[Batch, dict[object, int]] = defaultdict(dict)
    for step in steps:
        width = widths.get(str(step.about.get("model")), 0)
        dataset = checked.datasets.get(str(step.about.get("task")))
        examples = len(dataset.table.rows) if dataset else 0
        layer = 4 * examples * width
        if isinstance(step, Capture | Import | Synthesize):
            least, largest = least + layer, max(largest, layer)
        elif isinstance(step, Keep):
            rest += examples * _EXAMPLE + 4 * sum(map(len, step.texts or ()))
        elif isinstance(step, Decodability):
            rest += 2 * 8 * width * min(_values_at_floor(step), width)  # cached, and in weights/
            # The layer in float64 with its working copies, and the diagnostics' covariances.
            held[step.batch]["layer"] = 5 * layer + 6 * 8 * width**2
        elif isinstance(step, StrictOwnership | StrictCausalUse):
            values = sum(len(each.coding.labels) for each in (step.data.concept, *step.related))
            need = 4 * layer + 4 * 8 * min(examples * values, MOST_ENTRIES)
            held[step.batch]["design"] = max(need, held[step.batch].get("design", 0))
        elif isinstance(step, Train):
            own = 4 * step.design.n_parameters(width)
            effective = 4 * step.design.roles * step.design.fillers * width
            least += (effective + own * bool(step.design.embeddings)) * (1 if step.shuffled else 2)
            held[step.batch][step] = 5 * own  # with its gradient, two moments and its best copy
            if isinstance(step.feed, GameFeed):
                games = step.feed.games.sizes["validation"] + 2 * step.rule.batch_size
                layer = 4 * games * CONTEXT * width
            held[step.batch][step.layer] = 2 * layer
    peak = max([2 * largest, *(sum(parts.values()) for parts in held.values())])
    least += largest  # while a layer's pages become its artifact, both are on disk
    return Footprint(least, least + rest, _LIBRARIES + len(steps) * _STEP_IN_MEMORY + peak)


def model_bytes(subjects: list[Subject]) -> int:
    """The weights of the largest model that can be reached."""
    models = (s.origin for s in subjects if s.reachable and isinstance(s.origin, Weights))
    sizes = (count_parameters(m.checkpoint) * (4 if m.dtype == "float32" else 2) for m in models)
    return max(sizes, default=0)


def _values_at_floor(step: Decodability) -> int:
    codes = step.data.concept.coding.codes
    counts = np.bincount(codes[codes != EMPTY])
    return int(np.count_nonzero(counts >= step.data.min_examples_per_value))

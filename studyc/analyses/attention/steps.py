"""Scores each head's attention, and keeps the leading heads' patterns in one example."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, Ints, number_distinct
from studyc.core.resuming import Totals, remaining_chunks
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, ModelStep, Row
from studyc.core.work import DataSizes, Work
from studyc.data.splits import join_groups
from studyc.models.encoded import Encoded
from studyc.models.tokens import tokenizer_for
from studyc.stats.intervals import means_over_units
from studyc.stats.verdicts import Evidence
from studyc.steps.judging import evidence_table
from studyc.steps.positions import Position
from studyc.steps.selection import Keep
from studyc.steps.site_scores import SiteScores
from studyc.steps.tokenize import Tokenize

from .methods.targets import relative_targets

if TYPE_CHECKING:
    from torch import Tensor

_HEADS_SHOWN = 3
_TOKENS_SHOWN = 64
_LEAST_WEIGHT = 0.005


class MeasureAttention(ModelStep):
    """Its artifact has `scores`, (kept examples, sites, targets), with NaN for no such target."""

    kind = "attention"

    tokens: Tokenize
    keep: Keep
    position: Position
    targets: tuple[tuple[str, Position | None], ...]
    """Each by its name. One that depends on the attending token has no position."""
    sites: tuple[Site, ...]
    units: Ints
    rows: tuple[int, ...]

    def compute(self, context: Context) -> Artifact:
        examples = self.tokens.examples(context)
        keep = context.read(self.keep)
        kept = np.flatnonzero(keep.arrays["kept"])
        # After the heads comes one that attends evenly to all that it can see.
        shape = len(kept), len(self.sites) + 1, len(self.targets)
        state = Totals(scores=np.full(shape, np.nan, dtype=np.float32))
        for chunk in remaining_chunks({self: state}, range(len(kept)), context):
            state["scores"][chunk] = self._scores([examples[i] for i in kept[chunk]], context)
            context.advance(len(chunk) / len(kept))
        copies = number_distinct(examples[index].prompt for index in kept)
        units = join_groups(self.units[kept], copies) if len(kept) else copies

        rows, evidence, patterns = [], [], []
        for (target, _), scores in zip(
            self.targets, state["scores"].transpose(2, 0, 1), strict=True
        ):
            labels: Row = {"qualifier": target}
            if not len(having := np.flatnonzero(np.isfinite(scores[:, -1]))):
                reason = keep.reason or f"no kept example has a token that could attend to {target}"
                rows.append({"target": target, "n_examples": 0, "reason": reason})
                evidence.append(Evidence("attention", obstacle=reason, labels=labels))
                continue
            means = means_over_units(scores[having], units[having])
            n_units = int(means.n_units[0])
            for column, site in enumerate(self.sites):
                figures = dict(
                    zip(
                        ("score", "low", "high"),
                        means.estimate(column).widened(1, 0, 1),
                        strict=True,
                    )
                )
                counts = {"uniform": means.mean[-1], "n_examples": len(having), "n_units": n_units}
                rows.append({**site.labels, "target": target, **figures, **counts})
            leading = np.argsort(-means.mean[:-1], kind="stable")[:_HEADS_SHOWN].tolist()
            best = means.estimate(leading[0]).widened(1, 0, 1)
            labels |= self.sites[leading[0]].labels
            evidence.append(
                Evidence(
                    "attention", "attention", best, n_units, n_places=len(self.sites), labels=labels
                )
            )
            shown = int(kept[having[0]])
            about = {"target": target, "example": self.rows[shown]}
            sites = [self.sites[column] for column in leading]
            patterns += [about | row for row in self._patterns(examples[shown], sites, context)]
        tables = {"attention_scores": rows, "attention_patterns": patterns}
        arrays = {"scores": state["scores"][:, :-1], "examples": kept}
        return Artifact(arrays, tables | evidence_table(evidence))

    def work(self, sizes: DataSizes) -> Work:
        length = np.mean([len(example.prompt) for example in sizes.sample(self.tokens)])
        depth = 1 + max((site.layer for site in self.sites), default=0)
        return Work((sizes.examples + len(self.targets)) * length * depth, seconds=0.5)

    def cost(self, examples: int, width: int) -> Cost:
        size = 4 * examples * len(self.sites) * len(self.targets)
        return Cost(size, memory={"scores": 2 * size, "patterns": 400_000_000})

    def _scores(self, examples: list[Encoded], context: Context) -> Floats:
        from studyc.models.runner import read_attention

        scores = np.empty((len(examples), len(self.sites) + 1, len(self.targets)))
        columns = {site: column for column, site in enumerate(self.sites)}

        @lru_cache(maxsize=64)
        def weights_of(index: int) -> NDArray[np.float32]:
            return self._weights(examples[index])

        def score(index: int, layer: int, patterns: "Tensor") -> None:
            by_head = patterns.flatten(1) @ patterns.new_tensor(weights_of(index)).flatten(1).T
            for head, row in enumerate(by_head.tolist()):
                if (column := columns.get(Site(layer, "pattern", head))) is not None:
                    scores[index, column] = row

        prompts = [example.prompt for example in examples]
        read_attention(context.model(self.weights), prompts, {s.layer for s in self.sites}, score)
        for index, example in enumerate(examples):
            is_visible = _visible(example)
            uniform = is_visible / is_visible.sum(1, keepdims=True)
            scores[index, -1] = (weights_of(index) * uniform).sum((1, 2))
        return np.where(scores[:, -1:] > 0, scores, np.nan)

    def _weights(self, example: Encoded) -> NDArray[np.float32]:
        """(targets, tokens, tokens). They average over the tokens read that have such a target."""
        places = range(len(example.prompt))
        is_read = np.isin(places, list(self.position.span_in(example)))[:, None] & _visible(example)
        is_target = np.stack(
            [
                is_read & relative_targets(name, example.prompt)
                if position is None
                else is_read & np.isin(places, list(position.span_in(example)))
                for name, position in self.targets
            ]
        )
        n_attending = is_target.any(axis=2).sum(axis=1).clip(min=1)
        return np.asarray(is_target / n_attending[:, None, None], dtype=np.float32)

    def _patterns(self, example: Encoded, sites: list[Site], context: Context) -> Iterator[Row]:
        from studyc.models.runner import read_attention

        by_layer: dict[int, Tensor] = {}

        def keep(_: int, layer: int, weights: "Tensor") -> None:
            by_layer[layer] = weights.cpu()

        read_attention(
            context.model(self.weights), [example.prompt], {s.layer for s in sites}, keep
        )
        pieces = tokenizer_for(self.weights.checkpoint).pieces(example.prompt)
        end = self.position.span_in(example).stop if example.is_causal else len(pieces)
        shown = range(max(0, end - _TOKENS_SHOWN), end)
        for rank, site in enumerate(sites, start=1):
            weights = by_layer[site.layer][site.head].numpy()
            for query, key in product(shown, shown):
                if weights[query, key] >= _LEAST_WEIGHT or key == query:
                    tokens = {"query_token": pieces[query], "key_token": pieces[key]}
                    row = {"rank": rank, "query_index": query, "key_index": key, **tokens}
                    yield {**site.labels, **row, "weight": weights[query, key]}


class AttentionRanks(SiteScores):
    """Ranks heads by their attention to the probe's first target."""

    step: MeasureAttention

    def scores(self, test: Ints, context: Context) -> dict[Site, float]:
        arrays = context.read(self.step).arrays
        scores = arrays["scores"][~np.isin(arrays["examples"], test), :, 0]
        scores = scores[np.isfinite(scores).all(axis=1)]
        return (
            dict(zip(self.sites, scores.mean(axis=0).tolist(), strict=True)) if len(scores) else {}
        )


def _visible(example: Encoded) -> NDArray[np.bool_]:
    everything = np.ones((len(example.prompt),) * 2, dtype=bool)
    return np.tril(everything) if example.is_causal else everything

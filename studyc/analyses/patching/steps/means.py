"""The mean activations that an ablation puts in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, ModelStep, Step
from studyc.core.work import DataSizes, Work
from studyc.models.encoded import Choices
from studyc.steps.tokenize import Tokenize

from .chunks import chunks_within_budget
from .pairs import Pairs


class Average(ModelStep):
    """Its artifact has, under `str(site)`, a row for each mean that the pairs number."""

    kind = "average"
    batched_over = ("layer",)

    pairs: Pairs
    tokens: Tokenize
    sites: tuple[Site, ...]

    def work(self, sizes: DataSizes) -> Work:
        return Work(shared=Work(sizes.n_tokens(self.tokens) * sizes.n_layers))

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        from studyc.models.measures import Questions
        from studyc.models.sweeps import observe

        first, sites = steps[0], sorted({site for step in steps for site in step.sites})
        examples, pooled = (
            first.tokens.examples(context),
            context.read(first.pairs).arrays["pooled"],
        )
        spots = defaultdict(list)
        for example, start, stop, mean in pooled.tolist():
            spots[example].append((range(start, stop), mean))
        counts, extents = np.bincount(pooled[:, 3]), first.weights.checkpoint.extents
        sums = {site: np.zeros((len(counts), extents[site.part].width)) for site in sites}
        order, done = list(spots), cls._resume(steps, sums, context)
        width = sum(each.shape[1] for each in sums.values())
        for chunk in chunks_within_budget(order[done:], lambda index: len(spots[index]) * width):
            own = [examples[index] for index in chunk]
            questions = Questions(own, [Choices((), ())] * len(own), ())
            spans = [[span for span, _ in spots[index]] for index in chunk]
            found = observe(context.model(first.weights), questions, sites, spans).activations
            rows = [mean for index in chunk for _, mean in spots[index]]
            for site, part in found.items():
                np.add.at(sums[site], rows, part.cpu().numpy())
            done += len(chunk)
            context.advance(len(steps) * len(chunk) / len(order))
            if context.should_save():
                place = {"place": [{"done": done}]}
                pages = (Artifact({str(s): sums[s] for s in step.sites}, place) for step in steps)
                context.save("sums", zip(steps, pages, strict=True))
        for step in steps:
            means = {str(s): (sums[s] / counts[:, None]).astype(np.float32) for s in step.sites}
            yield step, Artifact(means)

    @staticmethod
    def _resume(steps: Sequence["Average"], sums: dict[Site, np.ndarray], context: Context) -> int:
        """The examples that a killed run had added, if it left all steps at one place."""
        pages = [context.saved(step) for step in steps]
        places = {own[0].row("place")["done"] if own else 0 for own in pages}
        if len(places) > 1 or not all(pages):
            return 0
        for step, [page] in zip(steps, pages, strict=True):
            sums |= {site: page.arrays[str(site)] for site in step.sites}
        return int(places.pop())

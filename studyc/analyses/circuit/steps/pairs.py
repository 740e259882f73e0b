"""The pairs of prompts that a circuit is searched on and tested on."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from studyc.core.arrays import Ints, random_stream
from studyc.core.steps import Artifact, Context, Inputs, Step
from studyc.core.work import DataSizes
from studyc.data.counterfactuals import draw_partners
from studyc.data.splits import units_of_pairs
from studyc.interventions.methods.alignment import Pieces
from studyc.models.encoded import Encoded
from studyc.models.queries import common_length
from studyc.spec.positions import fields_of
from studyc.steps.held_out import HeldOut
from studyc.steps.selection import Keep
from studyc.steps.task_prompts import TaskPrompts
from studyc.steps.tokenize import Tokenize

if TYPE_CHECKING:
    from studyc.models.measures import Measurement
    from studyc.models.paired import SourcePrompt

Use = Literal["searched", "tested"]
_TOO_FEW = (
    "the search or the test has no kept example that passes `where` and has a pair of its own"
)


class CircuitPairs(Step):
    """For each `Use`, its artifact has the examples, their sources, and the units of both."""

    kind = "circuit_pairs"

    bases: Tokenize
    sources: Tokenize
    partnering: tuple[Ints, Ints] | None
    """With it, partners are drawn anew within each part, and the `sources` are the examples."""
    usable: Ints
    """The examples that have a counterfactual and pass `where`."""
    keep: Keep
    held_out: HeldOut | None
    """None to search and test on all examples."""
    units: Ints
    most: int | None
    seed: int

    def compute(self, context: Context) -> Artifact:
        keep = context.read(self.keep)
        searched, tested = (np.flatnonzero(keep.arrays[flag]) for flag in ("kept", "eligible"))
        source_of = np.arange(len(self.units))
        n_seen = 0
        if (held_out := self.held_out) is not None:
            if reason := keep.reason or context.read(held_out.tested.parts.split).reason:
                return Artifact(reason=reason)
            unseen = held_out.examples(context)
            searched, tested, n_seen = (
                held_out.fitted.members(context),
                unseen.members,
                unseen.n_seen,
            )
            for part in (held_out.fitted.members(context, with_dropped=True), tested):
                source_of[part] = self._sources_within(part)
        searched, tested = (self._drawn(each[source_of[each] >= 0]) for each in (searched, tested))
        if not (len(searched) and len(tested)):
            return Artifact(reason=keep.reason or _TOO_FEW)

        bases, sources = (
            [e.prompt for e in each.examples(context)] for each in (self.bases, self.sources)
        )
        units = units_of_pairs(
            self.units, bases, np.r_[searched, tested], [sources[i] for i in source_of]
        )
        searched_units, tested_units = np.split(units, [len(searched)])
        is_free, is_new = np.ones(len(searched), dtype=bool), np.ones(len(tested), dtype=bool)
        if held_out is not None:  # a unit tells of its edges as a source, no less than as a base
            is_free = np.all(~np.isin(searched_units, tested_units[:, 0]), axis=1)
            is_new = ~np.isin(tested_units[:, 1], searched_units[is_free, 0])
        is_kept = keep.arrays["kept"][tested]
        if not (is_free.any() and is_kept[is_new].any()):
            return Artifact(reason=_TOO_FEW)
        arrays = {"searched": searched[is_free], "searched_units": searched_units[is_free]}
        arrays |= {"tested": tested[is_new], "tested_units": tested_units[is_new]}
        arrays |= {"is_kept": is_kept[is_new], "source_of": source_of}
        return Artifact(arrays, {"_test": [{"n_seen": n_seen + int(is_kept[~is_new].sum())}]})

    def _sources_within(self, part: Ints) -> Ints:
        """-1 for an example that has no partner there."""
        if self.partnering is None or not len(part):
            return part
        values, groups = (each[part] for each in self.partnering)
        partners = draw_partners(values, groups, random_stream(self.seed, "partners in a part"))
        return np.where(partners < 0, -1, part[partners])

    def expected(self, use: Use) -> float:
        """About how many pairs, before the split is drawn."""
        share = 1.0
        if self.held_out is not None:
            examples = self.held_out.tested if use == "tested" else self.held_out.fitted
            share = examples.parts.expected_share()
        return min(share * len(self.usable), self.most or np.inf)

    def _drawn(self, examples: Ints) -> Ints:
        usable = np.intersect1d(examples, self.usable)
        return np.sort(random_stream(self.seed, "circuit").permutation(usable)[: self.most])


class MeasuredPairs(Inputs):
    """Those pairs, with what is measured of each."""

    pairs: CircuitPairs
    prompts: TaskPrompts
    measure: str

    def asked(
        self, examples: Sequence[int], context: Context
    ) -> tuple["Measurement", list["SourcePrompt"]]:
        from studyc.models.measures import Measurement
        from studyc.models.paired import SourcePrompt

        prompts = self.prompts
        bases, sources, choices = context.hold(
            self,
            lambda: (
                prompts.tokens.examples(context),
                self.pairs.sources.examples(context),
                prompts.choices(context),
            ),
        )
        measurement = Measurement(
            [bases[index] for index in examples],
            [choices[index] for index in examples],
            [self.measure],
            fields=fields_of([self.measure], prompts.fields),
        )
        source_of = context.read(self.pairs).arrays["source_of"]
        pairs = ((bases[index], sources[source_of[index]]) for index in examples)
        return measurement, [SourcePrompt(s.prompt, list(_origins(b, s))) for b, s in pairs]

    def tokens_run(self, sizes: DataSizes) -> tuple[float, float]:
        """Of a typical pair: those before the two prompts differ, and those after."""
        pairs = list(
            zip(sizes.sample(self.prompts.tokens), sizes.sample(self.pairs.sources), strict=True)
        )
        shared = float(np.mean([common_length(b.prompt[:-1], s.prompt) for b, s in pairs]))
        return shared, float(
            np.mean([max(len(b.prompt), len(s.prompt)) for b, s in pairs])
        ) - shared


def _origins(base: Encoded, source: Encoded) -> Iterator[int]:
    """As a patch matches tokens. A longer field's extra ones take the source field's first."""
    ours, theirs = (Pieces.of(each.template_fields, len(each.prompt)) for each in (base, source))
    for token in range(len(base.prompt) - 1):
        place = ours.place_of(token)
        origin = theirs.token_at(place)
        yield min(theirs.bounds[place.piece], len(source.prompt) - 1) if origin is None else origin
    yield len(source.prompt) - 1

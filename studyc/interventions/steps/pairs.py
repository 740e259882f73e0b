"""Chooses the examples, and says which tokens of each take what from where."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from studyc.core.arrays import Ints, number_distinct, random_stream
from studyc.core.steps import Artifact, Context, Inputs, Row, Step
from studyc.core.work import DataSizes
from studyc.data.splits import join_groups, units_of_pairs
from studyc.errors import UserError
from studyc.models.checkpoints import Checkpoint
from studyc.models.encoded import Encoded
from studyc.models.queries import common_length
from studyc.models.tokens import tokenizer_for
from studyc.steps.positions import Position
from studyc.steps.selection import Keep
from studyc.steps.splits import Parts
from studyc.steps.tokenize import Tokenize

from ..limits import check_size
from ..methods.alignment import Pieces, Place

Replacement = Literal["counterfactual", "example", "model", "mean", "zero", "resample", "operator"]
"""What is put in. `example` puts the example's activations into its counterfactual's run."""
FROM_A_PROMPT = ("counterfactual", "example", "resample")
"""What is put in then is the same model's activation on a source prompt."""
NATURAL = (*FROM_A_PROMPT, "model")
"""What is put in then is an activation that some run really has."""
SPOT = ("pair", "position", "start", "stop", "source_start", "source_stop")
"""The columns of `spots`. Under `mean`, `source_start` numbers the mean."""


def spots_in(pairs: Artifact, share: tuple[int, int]) -> Ints:
    """The rows of `spots` that are of the pairs from the first number up to the second."""
    spots = pairs.arrays["spots"]
    return np.asarray(spots[(share[0] <= spots[:, 0]) & (spots[:, 0] < share[1])])


class PromptPair(Inputs):
    """The base prompts, which are run, and the source prompts, whose activations are put in."""

    bases: Tokenize
    sources: Tokenize


class _Spot(NamedTuple):
    """Some tokens to change, and what says where the like of them lie in another prompt."""

    span: range
    like: Place | Position


@dataclass(frozen=True)
class _Finder:
    """Finds the tokens that each position stands for."""

    at: tuple[tuple[str, Position], ...]
    names: tuple[str, ...]
    is_even: bool
    """Whether all prompts have equal lengths in every piece."""

    def spots(self, example: Encoded) -> Iterator[tuple[tuple[int, ...], str, list[_Spot]]]:
        """For each position that it has: its order among them, its name, and its spots."""
        pieces = _pieces(example)

        def one(token: int) -> _Spot:
            return _Spot(range(token, token + 1), pieces.place_of(token))

        for index, (name, position) in enumerate(self.at):
            if not (span := position.span_in(example)):
                continue
            if position.kind == "all":
                yield (index,), name, list(map(one, span))
            elif position.kind == "each" and self.is_even:
                yield from (((index, token), f"token:{token}", [one(token)]) for token in span)
            elif position.kind == "each":
                for order, (text, token) in pieces.named_tokens(self.names).items():
                    if token in span:
                        yield (index, *order), text, [one(token)]
            elif not isinstance(span, range):
                hint = f"use `all:{name.partition(':')[2]}`"
                raise UserError(
                    f"`{name}` covers several turns, which cannot be changed as one", hint
                )
            else:
                yield (
                    (index,),
                    name,
                    [one(span[0]) if position.kind == "token" else _Spot(span, position)],
                )


class Pairs(Step):
    kind = "pairs"
    version = 8

    prompts: PromptPair
    checkpoint: Checkpoint
    present: Ints
    """The examples that have a counterfactual, or all."""
    allowed: Ints | None
    """The examples for which `where` is true, if there is one."""
    keep: Keep
    part: Parts | None
    replacement: Replacement
    has_counterfactual: bool
    of_patterns: bool
    """A pattern fits only a prompt whose fields and literal texts all have the same lengths."""
    at: tuple[tuple[str, Position], ...]
    """Each as it is written, and as it is understood."""
    field_names: tuple[str, ...]
    units: Ints
    rows: tuple[int, ...]
    most: int | None
    n_effects: int = field(compare=False)
    """For each position. The limits are checked here, before the model runs."""
    is_listed: bool = field(compare=False)
    seed: int

    def compute(self, context: Context) -> Artifact:
        bases, others = (t.examples(context) for t in (self.prompts.bases, self.prompts.sources))
        pool = self._pool(context)
        chosen = self._chosen(context)
        sources = self._sources(chosen, pool)
        used = pool if self.replacement == "mean" else sources[sources >= 0]
        lengths: set[object] = {
            _pieces(e).lengths for e in (*(bases[i] for i in chosen), *(others[i] for i in used))
        }
        finder = _Finder(self.at, self.field_names, self._is_even(lengths, context))

        # Two items of `at` can name one position, which is then tried once.
        orders: dict[str, tuple[int, ...]] = {}
        for index in chosen:
            for order, name, _ in finder.spots(bases[index]):
                orders[name] = min(order, orders.get(name, order))
        for index, (name, position) in enumerate(self.at):
            if position.kind != "each":
                orders.setdefault(name, (index,))
        numbers = {name: i for i, name in enumerate(sorted(orders, key=orders.__getitem__))}
        numbers = numbers or {"each": 0}
        check_size(len(numbers) * self.n_effects, len(chosen), listed=self.is_listed)

        means: dict[Hashable, int] = {}
        pooled = [
            (index, *_ends(span), means.setdefault((like, self._shape(others[index])), len(means)))
            for index in (pool if self.replacement == "mean" else ())
            for span, like in {s: None for *_, spots in finder.spots(others[index]) for s in spots}
        ]
        spots = []
        tokens = {}
        anchors: Row = {}
        distinct = defaultdict(set)
        for pair, (index, source) in enumerate(zip(chosen, sources, strict=True)):
            for name, named_spots in {n: each for _, n, each in finder.spots(bases[index])}.items():
                origins = [
                    self._origin(s.like, bases[index], others[source], means)
                    for s in named_spots
                    if source >= 0
                ]
                if origins and None not in origins:
                    pairs = zip(named_spots, origins, strict=True)
                    spots += [(pair, numbers[name], *_ends(s.span), *(o or ())) for s, o in pairs]
                    if len(named_spots) == 1:
                        span = named_spots[0].span
                        distinct[name].add(bases[index].prompt[span.start : span.stop])
                        if name not in tokens:
                            tokens[name] = self._text(bases[index], span)
                            if name not in dict(self.at):
                                anchors[name] = self._anchor(bases[index], span.start, tokens[name])
        arrays = {
            "examples": chosen,
            "sources": sources,
            "rows": np.array(self.rows)[chosen],
            "units": self._units(chosen, bases, others),
            "spots": np.array(spots, dtype=np.int64).reshape(-1, len(SPOT)),
            "pooled": np.array(pooled, dtype=np.int64).reshape(-1, 4),
        }
        positions = [
            {"position": name, "token": tokens.get(name)}
            | {"n_distinct_tokens": len(distinct[name]) or None}
            for name in numbers
        ]
        tables: dict[str, list[Row]] = {
            "_positions": positions,
            "_anchors": [anchors],
            "_layout": [{"is_even": finder.is_even}],
        }
        return Artifact(arrays, tables, self._why_empty(chosen, context))

    @property
    def most_positions(self) -> int:
        return self._count_tokens(("each",))

    @property
    def most_spots(self) -> int:
        """Of one pair."""
        return self._count_tokens(("each", "all"))

    def _count_tokens(self, kinds: tuple[str, ...]) -> int:
        """Until it is tokenised, a prompt is taken to have a token for every three characters."""
        tokens = max(map(len, self.prompts.bases.prompts.texts[:100])) // 3 + 1
        return len(self.at) + tokens * any(position.kind in kinds for _, position in self.at)

    def expected_tails(self, sizes: DataSizes) -> tuple[float, float]:
        """For one pair and trial: all the tokens that run again, and the positions tried."""
        finder = _Finder(self.at, self.field_names, is_even=True)
        counts = []
        for base, other in zip(
            *map(sizes.sample, (self.prompts.bases, self.prompts.sources)), strict=True
        ):
            is_alike = self.replacement in ("counterfactual", "example") and base.is_causal
            shared = common_length(base.prompt, other.prompt) * is_alike
            live = (
                [s.span.start for s in spots if s.span.stop > shared]
                for *_, spots in finder.spots(base)
            )
            tails = [len(base.prompt) - starts[0] * base.is_causal for starts in live if starts]
            counts.append((sum(tails), len(tails)))
        tokens, positions = np.mean(counts, axis=0)
        return tokens, positions

    def _pool(self, context: Context) -> Ints:
        """The examples that a mean or a resample is taken from."""
        return np.intersect1d(np.flatnonzero(context.read(self.keep).arrays["kept"]), self.present)

    def _candidates(self, context: Context) -> Ints:
        return self._among("kept", context)

    def _among(self, flag: str, context: Context) -> Ints:
        """The examples of its part that are `kept`, or `eligible`, and have what is put in."""
        among = np.flatnonzero(context.read(self.keep).arrays[flag])
        if self.replacement != "mean":
            among = np.intersect1d(among, self.present)
        if self.allowed is not None:
            among = np.intersect1d(among, self.allowed)
        return among if self.part is None else np.intersect1d(among, self.part.members(context))

    def _chosen(self, context: Context) -> Ints:
        shuffled = random_stream(self.seed, "intervened").permutation(self._candidates(context))
        return np.sort(shuffled[: self.most])

    def _is_even(self, lengths: set[object], context: Context) -> bool:
        return len(lengths) == 1

    def _sources(self, chosen: Ints, pool: Ints) -> Ints:
        """-1 where there is none. A resample passes activations round one random ring."""
        if self.replacement != "resample":
            return chosen
        ring = random_stream(self.seed, "resample").permutation(pool)
        following = {}
        if len(ring) > 1 or self.has_counterfactual:
            following = dict(zip(ring.tolist(), np.roll(ring, 1).tolist(), strict=True))
        return np.array([following.get(index, -1) for index in chosen.tolist()], dtype=np.int64)

    def _origin(
        self, like: Place | Position, base: Encoded, source: Encoded, means: dict[Hashable, int]
    ) -> tuple[int, int] | None:
        if self.replacement not in NATURAL:
            number = means.get((like, self._shape(base))) if self.replacement == "mean" else 0
            return None if number is None else (number, number)
        if self._shape(base) != self._shape(source):
            return None
        if isinstance(like, Position):
            span = like.span_in(source)
            return _ends(span) if span and isinstance(span, range) else None
        return None if (token := _pieces(source).token_at(like)) is None else (token, token + 1)

    def _shape(self, example: Encoded) -> tuple[int, ...]:
        return _pieces(example).lengths if self.of_patterns else ()

    def _units(self, chosen: Ints, bases: list[Encoded], others: list[Encoded]) -> Ints:
        """Copies of a prompt are one observation. A patch's pair has two units."""
        if not len(chosen):
            return chosen
        if (
            self.replacement not in ("counterfactual", "example", "model")
            or not self.has_counterfactual
        ):
            return join_groups(self.units[chosen], number_distinct(bases[i].prompt for i in chosen))
        prompts, swapped = ([example.prompt for example in each] for each in (bases, others))
        if self.replacement == "example":
            prompts, swapped = swapped, prompts
        return units_of_pairs(self.units, prompts, chosen, swapped)

    def _anchor(self, example: Encoded, token: int, text: str) -> str:
        """A name for one token of `each` that a start token or another wording leaves alone."""
        pieces = _pieces(example)
        place = pieces.place_of(token)
        if not place.piece:
            return f"{place.from_end} from the first field: {text}"
        [name] = (n for n, at in pieces.named_tokens(self.field_names).values() if at == token)
        return name if place.piece % 2 else f"{name}: {text}"

    def _text(self, example: Encoded, span: range) -> str:
        start = max(0, span.start - 1)
        decode = tokenizer_for(self.checkpoint).decode
        before = decode(example.prompt[start : span.start])  # alone, it may lose its space
        return decode(example.prompt[start : span.stop]).removeprefix(before)

    def _why_empty(self, chosen: Ints, context: Context) -> str | None:
        steps = [self.keep, *([self.part.split] if self.part else [])]
        reason = next(filter(None, (context.read(step).reason for step in steps)), None)
        return reason or (
            None
            if len(chosen)
            else "no kept example has a partner, is in the test part and passes `where`"
        )


def _pieces(example: Encoded) -> Pieces:
    return Pieces.of(example.template_fields, len(example.prompt))


def _ends(span: range) -> tuple[int, int]:
    return span.start, span.stop

"""What is held out from trained probes. No activation lies on both sides of a split."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from studyc.methods.arrays import LEFT_OUT, Ints, draws
from studyc.steps.base import Artifact, Context, Inputs, Step
from studyc.steps.capture import Grade
from studyc.steps.tokenize import Site, Tokenize
from studyc.tasks.othello.collection import Collection
from studyc.tasks.splits import PARTS, Part, assign_parts, join_groups, part_sizes


@dataclass(frozen=True, eq=False)
class Prefixes(Inputs):
    """The tokens up to a site, which are all that its activation depends on."""

    tokens: Tokenize
    grade: Grade | None
    site: Site

    def read(self, context: Context) -> Iterable[bytes]:
        for index, example in enumerate(self.tokens.examples(context, self.grade)):
            # An example without an activation repeats no other.
            there = self.site.exists_in(example)
            yield np.array(self.site.prefix(example)).tobytes() if there else b"%d" % index


@dataclass(frozen=True, eq=False, kw_only=True)
class Split(Step):
    """It comes before `keep`, so that models which tokenise alike hold out the same examples."""

    kind = "split"

    source: Prefixes | Step
    """Where there are no tokens, the step that has the activations."""
    rows: tuple[int, ...]
    groups: Ints
    strata: Ints | None
    table: str
    validation: float | None
    test: float | None
    all_tested: bool
    seed: int

    def compute(self, context: Context) -> Artifact:
        if isinstance(self.source, Prefixes):
            contents = self.source.read(context)
        else:
            arrays = context.read(self.source).arrays
            x, twins = arrays["activations"], arrays.get("twin_of", range(len(self.rows)))
            pairs = enumerate(zip(twins, arrays["row_of"], strict=True))
            # An example without an activation repeats no other.
            contents = (
                b"%d" % i if row == LEFT_OUT else x[twin].tobytes() for i, (twin, row) in pairs
            )
        digests = b"".join(blake2b(content, digest_size=8).digest() for content in contents)
        identities = np.frombuffer(digests, dtype=np.int64)
        groups = join_groups(self.groups, identities)
        sizes = part_sizes(count := int(groups.max()) + 1, self.validation, self.test)
        reason = None
        if not self.all_tested and sizes["train"] < 1:
            reason = (
                f"the examples form {count:,} group{'s' * (count > 1)} once repeated activations "
                "stay together, which is too few for the `split`"
            )
        if self.all_tested or reason:
            sizes = {"train": 0, "validation": 0, "test": count}
        parts = assign_parts(groups, sizes, draws(self.seed, "split"), self.strata)
        rows = [
            {"example": row, "split": PARTS[p]} for row, p in zip(self.rows, parts, strict=True)
        ]
        arrays = {"parts": parts, "groups": groups, "identities": identities}
        arrays["examples"] = np.array(self.rows)
        return Artifact(arrays, {self.table: [] if reason else rows}, reason)


@dataclass(frozen=True, eq=False)
class Share(Inputs):
    """Some parts of a task's examples."""

    split: Split
    parts: tuple[Part, ...]

    def members(self, context: Context) -> Ints:
        wanted = [PARTS.index(part) for part in self.parts]
        return np.flatnonzero(np.isin(context.read(self.split).arrays["parts"], wanted))

    def source_rows(self, context: Context) -> Ints:
        """Of all of the task's examples."""
        return context.read(self.split).arrays["examples"]

    def identities(self, context: Context) -> Ints:
        return context.read(self.split).arrays["identities"][self.members(context)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Unseen(Step):
    """Marks the positions of some games whose board occurs in none of some others.

    Games that are split whole still share their openings, and with them their activations.
    """

    kind = "unseen"
    batched_over = ("parts",)

    games: Collection
    parts: tuple[Part, ...]
    others: Collection
    other_parts: tuple[Part, ...]

    def compute(self, context: Context) -> Artifact:
        identify = self.others.identities
        boards = np.concatenate([identify(games) for games in self.games.batches(self.parts)])
        distinct, position_of = np.unique(boards, return_inverse=True)
        seen = np.zeros(len(distinct), dtype=bool)
        for games in self.others.batches(self.other_parts):
            met = identify(games)
            places = np.searchsorted(distinct, met).clip(max=len(distinct) - 1)
            seen[places[distinct[places] == met]] = True
        return Artifact({"fresh": ~seen[position_of]})

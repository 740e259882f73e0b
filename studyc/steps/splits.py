"""What is held out from trained probes. No activation lies on both sides of a split."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import LEFT_OUT, Ints, random_stream
from studyc.core.steps import Artifact, Context, Inputs, Reader, Step
from studyc.data.splits import PARTS, Part, assign_parts, join_groups, part_sizes
from studyc.data.streams import Stream
from studyc.steps.capture import Grade
from studyc.steps.positions import Position
from studyc.steps.tokenize import Tokenize


class Identities(Inputs):
    """What each example's activation at a position depends on."""

    tokens: Tokenize
    grade: Grade | None
    position: Position

    def exist(self, context: Reader) -> NDArray[np.bool_]:
        examples = self.tokens.examples(context, self.grade)
        return np.array(list(map(self.position.exists_in, examples)))

    def read(self, context: Context) -> Iterable[bytes]:
        for index, example in enumerate(self.tokens.examples(context, self.grade)):
            # An example without an activation repeats no other.
            there = self.position.exists_in(example)
            yield np.array(self.position.identity(example)).tobytes() if there else b"%d" % index


class DrawSplit(Step):
    """It comes before `keep`, so that models which tokenise alike hold out the same examples."""

    kind = "split"

    source: Identities | Step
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
        if isinstance(self.source, Identities):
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
        parts = assign_parts(groups, sizes, random_stream(self.seed, "split"), self.strata)
        rows = [
            {"example": row, "split": PARTS[p]} for row, p in zip(self.rows, parts, strict=True)
        ]
        arrays = {"parts": parts, "groups": groups, "identities": identities}
        arrays["examples"] = np.array(self.rows)
        return Artifact(arrays, {self.table: [] if reason else rows}, reason)


class Parts(Inputs):
    """Some parts of a task's examples."""

    split: DrawSplit
    parts: tuple[Part, ...]

    def members(self, context: Context) -> Ints:
        wanted = [PARTS.index(part) for part in self.parts]
        return np.flatnonzero(np.isin(context.read(self.split).arrays["parts"], wanted))

    def source_rows(self, context: Context) -> Ints:
        """Of all of the task's examples."""
        return context.read(self.split).arrays["examples"]

    def identities(self, context: Context) -> Ints:
        return context.read(self.split).arrays["identities"][self.members(context)]


class Unseen(Step):
    """Marks the positions of some sequences that occur in none of some others.

    Sequences that are split whole still share their openings, and with them their activations.
    """

    kind = "unseen"
    batched_over = ("parts",)
    stream: Stream[Any]
    parts: tuple[Part, ...]
    others: Stream[Any]
    other_parts: tuple[Part, ...]

    def compute(self, context: Context) -> Artifact:
        identify = self.others.identities
        own = np.concatenate(list(map(identify, self.stream.batches(self.parts))))
        distinct, position_of = np.unique(own, return_inverse=True)
        seen = np.zeros(len(distinct), dtype=bool)
        for theirs in map(identify, self.others.batches(self.other_parts)):
            places = np.searchsorted(distinct, theirs).clip(max=len(distinct) - 1)
            seen[places[distinct[places] == theirs]] = True
        return Artifact({"fresh": ~seen[position_of]})

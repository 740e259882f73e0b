"""Which pairs a search is trained and tested on, and the answer that each should give."""

import numpy as np

from studyc.core.arrays import Ints, number_distinct, random_stream
from studyc.core.steps import Artifact, Context, Inputs, Step
from studyc.data.splits import join_groups
from studyc.models.encoded import Choices, Encoded
from studyc.steps.asking import Asked
from studyc.steps.selection import Keep
from studyc.steps.splits import DrawSplit, Parts
from studyc.steps.tokenize import Tokenize

_COMMON_SHARE = 0.2  # of a vocabulary, which lists its commonest tokens first


def contests(asked: Asked, aimed: Tokenize | None, context: Context) -> list[Choices]:
    """For each example, the answer that is aimed at, with its own answer as the foil."""
    own = asked.choices(context)
    if aimed is None:
        return [Choices(each.foils, each.answers) for each in own]
    others = map(Encoded.choices, aimed.examples(context), asked.spellings(context).tolist())
    return [Choices(other.answers, each.answers) for other, each in zip(others, own, strict=True)]


class ChoosePairs(Step):
    kind = "das_pairs"
    version = 2

    asked: Asked
    aimed: Tokenize | None
    """The counterfactuals' answers; None to aim at the foil."""
    donors: Tokenize
    present: Ints
    keep: Keep
    split: DrawSplit

    def compute(self, context: Context) -> Artifact:
        own, donors = self.asked.tokens.examples(context), self.donors.examples(context)
        kept, choices = context.read(self.keep), contests(self.asked, self.aimed, context)
        usable = [
            index
            for index in np.intersect1d(np.flatnonzero(kept.arrays["kept"]), self.present)
            if all(self.asked.spans_in(own[index]) + self.asked.spans_in(donors[index]))
            and choices[index].answers
            and set(choices[index].answers).isdisjoint(choices[index].foils)
        ]
        train, test = (
            np.intersect1d(usable, Parts(self.split, (part,)).members(context)).astype(np.int64)
            for part in ("train", "test")
        )
        # A pair's mirror image has the same difference of activations.
        assert self.asked.position is not None
        seen = self.asked.position.identity
        is_given = "_given" in context.read(self.split).tables
        tested = set() if is_given else {seen(own[index]) for index in test}
        train = train[np.array([seen(donors[index]) not in tested for index in train], dtype=bool)]
        if reason := kept.reason or context.read(self.split).reason or _why_empty(train, test):
            return Artifact(reason=reason)
        mirrored = number_distinct(frozenset((own[i].prompt, donors[i].prompt)) for i in test)
        units = join_groups(self.asked.units_of(test, context), mirrored)
        return Artifact({"train": train, "test": test, "units": units})


class Aims(Inputs):
    pairs: ChoosePairs
    asked: Asked
    aimed: Tokenize | None
    is_control: bool
    seed: int

    def choices(self, vocabulary: int, context: Context) -> list[Choices]:
        """In a control task, each distinct answer is one arbitrary token throughout."""
        real = contests(self.asked, self.aimed, context)
        if not self.is_control:
            return real
        answers = sorted(
            {frozenset(side) for c in real for side in (c.answers, c.foils)}, key=sorted
        )
        begun = [tokens[0] for answer in answers for tokens in answer]
        free = np.setdiff1d(np.arange(vocabulary), begun)
        free = free[: max(len(answers), int(_COMMON_SHARE * vocabulary))]
        drawn = np.resize(random_stream(self.seed, "control task").permutation(free), len(answers))
        stand_in = {a: ((token,),) for a, token in zip(answers, drawn.tolist(), strict=True)}
        return [Choices(stand_in[frozenset(c.answers)], stand_in[frozenset(c.foils)]) for c in real]


def _why_empty(train: Ints, test: Ints) -> str | None:
    for part, members in (("test", test), ("training", train)):
        if not len(members):
            return f"the {part} part has no kept pair of its own with this position and two answers"
    return None

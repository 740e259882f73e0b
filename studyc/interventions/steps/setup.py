"""What all layers of a sweep have in common."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from studyc.core.sites import Site
from studyc.core.steps import Context, Inputs
from studyc.models.checkpoints import Checkpoint
from studyc.models.encoded import Encoded
from studyc.models.tokens import tokenizer_for
from studyc.spec.measures import is_built_in
from studyc.steps.capture import Grade
from studyc.steps.scorers import Scorers

from ..operators import Operator
from .pairs import Pairs, PromptPair, Replacement

if TYPE_CHECKING:
    from studyc.models.measures import Measurement


class Setup(Inputs):
    pairs: Pairs
    prompts: PromptPair
    grade: Grade | None
    replacement: Replacement
    operator: Operator | None
    measures: tuple[str, ...]
    fields: Mapping[str, int]
    """For each measure that names a field, its index."""
    scorers: Scorers | None
    """Of generated text, if any of the measures is."""
    hooks_output: tuple[str, ...]
    """The positions whose change goes on at every generated token."""
    whole: bool
    direct: bool
    receivers: tuple[Site, ...]
    """Under `into`. The logits receive the last residual stream."""
    seed: int

    @property
    def is_of_logits(self) -> NDArray[np.bool_]:
        """For each measure: whether it is, and not of generated text."""
        return np.array(list(map(is_built_in, self.measures)))

    def among_all(self, of_logits: NDArray[Any]) -> NDArray[Any]:
        """The measures of a `measurement`, with NaN for each of the others."""
        values = np.full((*of_logits.shape[:-1], len(self.measures)), np.nan)
        values[..., self.is_of_logits] = of_logits
        return values

    def measurement(
        self,
        prompts: Sequence[Encoded],
        examples: Sequence[Encoded],
        indices: Sequence[int],
        checkpoint: Checkpoint,
        context: Context,
    ) -> "Measurement":
        """Whichever prompts are run, each is asked for the answer and foil of its example.

        `examples` are all of the task's, and `indices` has each prompt's place among them.
        """
        from studyc.models.measures import Measurement

        spellings = context.read(self.grade).arrays["chosen"] if self.grade else [0] * len(examples)
        choices = [examples[index].choices(int(spellings[index])) for index in indices]
        grader = tokenizer_for(checkpoint).is_correct if self.whole else None
        measures = list(filter(is_built_in, self.measures))
        return Measurement(prompts, choices, measures, grader, fields=self.fields)

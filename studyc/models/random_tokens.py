"""Puts random token ids in place of their placeholder. As text they would be tokenised anew."""

from collections.abc import Iterator

import numpy as np

from studyc.core.arrays import random_stream
from studyc.core.random_tokens import PLACEHOLDER
from studyc.models.checkpoints import Checkpoint
from studyc.models.encoded import Tokenised
from studyc.models.queries import Tokens
from studyc.models.tokens import Tokenizer


class RandomTokenizer(Tokenizer):
    def __init__(self, checkpoint: Checkpoint, length: int, seed: int) -> None:
        self._length = length
        self._seed = seed
        super().__init__(checkpoint)
        added = [*self._inner.all_special_ids, *self._inner.added_tokens_decoder]
        self._vocabulary = np.setdiff1d(
            np.arange(min(len(self._inner), checkpoint.vocabulary)), added
        )

    def _tokenised(self, texts: Iterator[str]) -> Iterator[Tokenised]:
        for text in texts:
            matches = list(PLACEHOLDER.finditer(text))
            starts = [0, *(match.end() for match in matches)]
            between = super()._tokenised(iter(PLACEHOLDER.split(text)[::2]))
            tokens: Tokens = ()
            spans = []
            for start, piece, match in zip(starts, between, [*matches, None], strict=True):
                tokens += piece.tokens
                spans += [(start + first, start + end) for first, end in piece.spans]
                if match:
                    tokens += self._drawn(int(match[1]))
                    spans += [match.span()] * self._length
            yield Tokenised(tokens, spans)

    def _drawn(self, draw: int) -> Tokens:
        """No token recurs within a run, unless the vocabulary is too small for that."""
        rng = random_stream(self._seed, "random tokens", draw)
        is_short = len(self._vocabulary) < self._length
        return tuple(rng.choice(self._vocabulary, self._length, replace=is_short).tolist())

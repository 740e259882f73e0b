"""After `12.` only the next token tells the answer 12 from 12.5, so grading reads on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from studyc.core.steps import Context
from studyc.models.checkpoints import Weights
from studyc.models.encoded import Encoded
from studyc.models.queries import Query, Tokens
from studyc.models.tokens import tokenizer_for

_SAMPLE = 32
_WORTH_A_SAMPLE = 256
_USUAL = 0.25  # of the sample: from here on, a token more for all costs less than a pass for these


@dataclass(frozen=True)
class NumberEnds:
    """Many models end every number with a full stop, and a second pass would double their time.

    So where a sample shows such a habit, the first pass feeds the stop after each answer. That
    changes no prediction before it, and what follows it counts only if the model predicted it.
    """

    weights: Weights
    context: Context
    punctuation: int | None = None
    """The token that is fed, such as a full stop or a comma."""

    def extended(self, query: Query) -> Query:
        token = self.punctuation
        if not query.look_past or token is None or not self._is_open(query, token):
            return query
        return replace(query, targets=(*query.targets, token))

    def settled(self, queries: Sequence[Query], predicted: Sequence[Tokens]) -> list[Tokens]:
        """From the `extended` queries' predictions: one token more where a number may go on."""
        settled = []
        unsettled = {}
        for place, (query, tokens) in enumerate(zip(queries, predicted, strict=True)):
            answer_and_next = tokens[: len(query.scored)]
            is_open = self._is_left_open(query, answer_and_next)
            was_fed = is_open and answer_and_next[-1] == self.punctuation
            settled.append(tokens if was_fed else answer_and_next)
            if is_open and not was_fed:
                unsettled[place] = Query(query.context, answer_and_next, look_past=True)
        for place, tokens in zip(unsettled, self._predict([*unsettled.values()]), strict=True):
            settled[place] += tokens[-1:]
        return settled

    def usual_punctuation(self, examples: Sequence[Encoded]) -> int | None:
        if len(examples) < _WORTH_A_SAMPLE:
            return None
        sample = examples[:: len(examples) // _SAMPLE]
        decode = tokenizer_for(self.weights.checkpoint).decode
        numbers = [
            e.asking(e.answer, whole=True) for e in sample if decode(e.answer)[-1:].isdigit()
        ]
        pairs = zip(numbers, self._predict(numbers), strict=True)
        ends = Counter(tokens[-1] for query, tokens in pairs if self._is_left_open(query, tokens))
        return next((token for token, n in ends.most_common(1) if n >= _USUAL * len(sample)), None)

    def _is_left_open(self, query: Query, predicted: Tokens) -> bool:
        is_answered = query.look_past and predicted[:-1] == query.targets
        return is_answered and self._is_open(query, predicted[-1])

    def _is_open(self, query: Query, token: int) -> bool:
        checkpoint = self.weights.checkpoint
        has_room = len(query.tokens) < (checkpoint.context or inf)
        return has_room and tokenizer_for(checkpoint).may_go_on(query.targets, token)

    def _predict(self, queries: Sequence[Query]) -> list[Tokens]:
        if not queries:
            return []
        predicted: dict[int, Tokens] = {}
        for batch in self.context.model(self.weights).capture(queries, [], score=True):
            predicted.update(zip(batch.members, batch.predicted, strict=True))
        return [predicted[index] for index in range(len(queries))]

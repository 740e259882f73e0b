"""The edits that an intervention tries, and how the model's response to each is judged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from studyc.methods.arrays import LEFT_OUT, Ints
from studyc.models.queries import Query
from studyc.models.tokens import tokenizer_for
from studyc.steps.base import Artifact, Context, Inputs, ModelStep, Step
from studyc.steps.selection import number_distinct
from studyc.steps.splits import Prefixes, Share
from studyc.steps.trained.feeds import GameFeed, Values
from studyc.tasks.edits import Changes, draw_counterparts
from studyc.tasks.othello.collection import Collection
from studyc.tasks.othello.edits import draw_board_edits
from studyc.tasks.othello.games import as_tokens

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Edits:
    changes: Changes
    queries: list[Query]
    read: Callable[["Tensor"], "Tensor"]
    errors: Callable[[int, NDArray[Any]], Ints]
    """For one edit, from what was read (trials, positions, ...) to each trial's errors."""


@dataclass(frozen=True, eq=False)
class BoardEditor(Inputs):
    """An error is a move that is predicted and illegal on the edited board, or the reverse."""

    feed: GameFeed
    move_probability: float

    def draw(self, context: Context, changed: int, count: int, rng: np.random.Generator) -> Edits:
        # A file that is all held out may be large, and a game for each edit is enough.
        games, usable = next(self.feed.batches(context, max(count, 512)))
        boards = games.boards(self.feed.games.labels)
        drawn = draw_board_edits(games, boards, usable, changed=changed, count=count, rng=rng)
        prefixes = zip(games.tokens[drawn.changes.examples].tolist(), drawn.n_moves, strict=True)
        queries = [Query(tuple(row[:n]), (), (int(n) - 1,), look_past=True) for row, n in prefixes]
        legal = as_tokens(drawn.legal)[:, 1:]

        def errors(edit: int, predicted: NDArray[np.bool_]) -> Ints:
            return np.asarray((predicted[:, 0] != legal[edit]).sum(axis=1))

        return Edits(drawn.changes, queries, partial(_likely_moves, self.move_probability), errors)


def _likely_moves(probability: float, logits: "Tensor") -> "Tensor":
    return logits[:, 1:].float().softmax(dim=-1) > probability


@dataclass(frozen=True, eq=False)
class AnswerEditor(Inputs):
    """An edit has one error unless greedy decoding yields the edited example's answer."""

    prefixes: Prefixes
    whole: bool
    selection: Step
    target: Values
    share: Share
    held: Ints
    answers: Ints
    """Numbers the examples' answers."""

    def draw(self, context: Context, changed: int, count: int, rng: np.random.Generator) -> Edits:
        tokens, site = self.prefixes.tokens, self.prefixes.site
        examples, target = tokens.examples(context, self.prefixes.grade), context.read(self.target)
        kept = context.read(self.selection).arrays["row_of"] != LEFT_OUT
        usable = np.flatnonzero(kept & target.arrays["present"])
        # What the model has written before the site must begin the edited answer too.
        written = [example.answer[: site.answer_offset(example)] for example in examples]
        changes, others = draw_counterparts(
            target.arrays["values"],
            held=number_distinct(zip(self.held, written, strict=True)),
            answers=self.answers,
            recipients=np.intersect1d(usable, self.share.members(context)),
            donors=usable,
            changed=changed,
            count=count,
            rng=rng,
        )
        queries = [
            site.patched(examples[own], examples[other], whole=self.whole)
            for own, other in zip(changes.examples, others, strict=True)
        ]
        tokenizer = tokenizer_for(tokens.checkpoint)

        def errors(edit: int, predicted: Ints) -> Ints:
            right = [tokenizer.is_correct(queries[edit], tuple(row)) for row in predicted.tolist()]
            return 1 - np.array(right, dtype=np.int64)

        rows = self.share.source_rows(context)[changes.examples]
        changes = Changes(rows, changes.roles, changes.before, changes.after)
        return Edits(changes, queries, lambda logits: logits.max(-1).indices, errors)


Editor: TypeAlias = BoardEditor | AnswerEditor


@dataclass(frozen=True, eq=False, kw_only=True)
class LegalMoves(ModelStep):
    """How well the model plays unedited, which bounds what an edit can achieve."""

    kind = "legal_moves"

    games: Collection
    move_probability: float

    def compute(self, context: Context) -> Artifact:
        import torch

        def read(logits: "Tensor") -> "Tensor":
            top = logits == logits.amax(-1, keepdim=True)
            return torch.stack([top[:, 1:], _likely_moves(self.move_probability, logits)], dim=1)

        positions = legal_tops = errors = 0
        for games in self.games.batches(("test",), 512):
            found = context.model(self.weights).predict_everywhere(games.tokens, read)
            going_on = games.legal_tokens.any(axis=-1)
            (top, likely), legal = found[going_on].swapaxes(0, 1), games.legal_tokens[going_on, 1:]
            positions += len(legal)
            legal_tops += int(np.sum(top.any(axis=1) & ~(top & ~legal).any(axis=1)))
            errors += int(np.sum(likely != legal))
        shares = {"legal_top_share": legal_tops / positions, "mean_errors": errors / positions}
        return Artifact(tables={"legal_moves": [{"n_positions": positions} | shares]})

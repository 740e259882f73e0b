"""The keys of `examples.othello`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from studyc.spec.diagnostics import Findings
from studyc.spec.examples import Encoding, ExampleSource
from studyc.spec.fields import FilePath, one_of
from studyc.spec.study import Study

from .collection import Collection, collect_games
from .games import SQUARES


class Othello(ExampleSource):
    """Games of Othello. Each position is an example, and carries the concept `board`."""

    key = "othello"
    noun = "games"
    concepts = {"board": {"roles": SQUARES}}

    games: Annotated[int, Field(ge=3, le=100_000_000)] | None = None
    """The number of random games, held-out ones included."""
    file: FilePath | None = None
    """A PGN file, or a file with a game such as `f5d6c3...` in each row."""
    encoding: Encoding = "utf-8"
    """The encoding of that file."""
    boards: Literal["played", "independent"] = "played"
    """`independent` draws each square's colour at random, for a `synthetic` model."""
    labels: Literal["mover", "parity"] = "mover"
    """Whose discs are `current`: the next mover's, or as if nobody had ever passed."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        one_of({"games": self.games, "file": self.file}, "`othello`")
        return self

    def open(self, study: Study, task: str, findings: Findings) -> Collection | None:
        for name in study.models_of(task) if self.boards == "independent" else ():
            if study.models[name].source:
                message = (
                    "no moves lead to `independent` boards, so only a synthetic model reads them"
                )
                hint = f"keep `{task}` from it with `tasks`"
                findings.error(("models", name), message, hint, at_key=True)
        return collect_games(self, study, task, findings)

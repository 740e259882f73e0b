"""The errors that studyc raises on purpose, and help with their wording."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something that the user can fix. The message names the cause, and the hint the fix."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message if self.hint is None else f"{self.message}\n  hint: {self.hint}"


class StepFailure(Exception):
    """A step raised what studyc did not foresee. The message holds its traceback."""


def closest(name: str, known: Iterable[str]) -> str | None:
    """What `name` is likely a slip for."""
    by_folded = {choice.casefold(): choice for choice in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggest(name: str, known: Iterable[str], noun: str) -> str:
    """A hint for an unknown `name`: its likely spelling, or else the `noun` to choose from."""
    by_folded = {choice.casefold(): choice for choice in known}
    if (meant := closest(name, by_folded.values())) is not None:
        return f"did you mean `{meant}`?"
    if not by_folded:
        return f"there are no {noun}"
    return f"the {noun} are {listing(by_folded.values(), limit=20)}"


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Items joined by commas, with a count in place of those past `limit`."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def in_bytes(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def first_line(error: BaseException) -> str:
    """What a library's exception says, without the advice that follows it."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)

"""Where one turn of a conversation lies in the text of its transcript."""

from typing import NamedTuple

REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
"""Under which a message may keep its reasoning. Each chat template reads one."""


class Turn(NamedTuple):
    """All are counts of characters."""

    role: str
    start: int
    """Of the message's content."""
    said: int
    """Where its content goes on after any thinking tags."""
    stop: int
    reasoning_start: int = 0
    """Before `start` if the message keeps its reasoning under a key of its own."""
    reasoning_stop: int = 0

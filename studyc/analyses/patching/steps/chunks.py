"""Keeps what a sweep holds of other prompts' activations under one size, however many sites."""

from collections.abc import Callable, Iterator, Sequence

_NUMBERS_AT_ONCE = 16_000_000  # 64 MB
_EXAMPLES_AT_ONCE = 256


def chunks_within_budget(
    examples: Sequence[int], numbers: Callable[[int], int]
) -> Iterator[list[int]]:
    chunk: list[int] = []
    held = 0
    for example in examples:
        if chunk and (
            held + numbers(example) > _NUMBERS_AT_ONCE or len(chunk) == _EXAMPLES_AT_ONCE
        ):
            yield chunk
            chunk, held = [], 0
        chunk.append(example)
        held += numbers(example)
    if chunk:
        yield chunk

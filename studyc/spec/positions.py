"""How a position is written."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator

from studyc.spec.fields import Invalid

NAMING_A_FIELD = ("field", "first", "after", "mean")


def check_position(text: str) -> str:
    fields = "|".join((*NAMING_A_FIELD, "each"))
    if not re.fullmatch(rf"last|all|mean|each|({fields}):.+|(answer|token):-?\d{{1,9}}", text):
        hint = (
            "use `last`, `mean`, `each`, `token:N`, `answer:N`, or a field's name after `field:`, "
            "`first:`, `after:`, `mean:` or `each:`, with no space after the colon"
        )
        raise Invalid(f"`{text}` is no position", hint)
    return text


def is_each(position: str) -> bool:
    """Whether it is `each`, of the text or of a field."""
    return position.partition(":")[0] == "each"


def names_tokens(position: str) -> bool:
    """Whether it is `each` or `all`, of the prompt or of a field."""
    return position.partition(":")[0] in ("each", "all")


def check_tokens(text: str) -> str:
    """A position, or several tokens, as an intervention's `at` takes."""
    return text if re.fullmatch(r"all:.+", text) else check_position(text)


def as_tokens(text: str) -> str:
    """What is attended to: a position, or a field's name, which stands for all of its tokens."""
    position = text if ":" in text or text in ("last", "all") else f"all:{text}"
    if position.startswith(("each:", "mean:", "answer:")):
        raise Invalid(f"no attention goes to `{text}`", "name a field, or one token of the prompt")
    return check_tokens(position)


def field_in(position: str, fields: Sequence[str]) -> tuple[int, int] | None:
    """Which of a template's fields a position names, and how many tokens further on it lies.

    A name is its last appearance, `NAME#1` its first, and `after:NAME+2` two past `after:NAME`.
    `first:NAME+2` is the field's third token.
    """
    kind, _, name = position.partition(":")
    further = 0
    plus = re.fullmatch(r"(.+)\+(\d{1,9})", name)
    if plus and name not in fields and kind in ("after", "first"):
        name = plus[1]
        further = int(plus[2])
    names = field_names(fields)
    for index, field in enumerate(fields):
        if name in (names[index], f"{field}#{fields[: index + 1].count(field)}"):
            return index, further
    return None


def fields_of(measures: Sequence[str], fields: Sequence[str]) -> dict[str, int]:
    """Which of a template's fields each measure such as `loss:NAME` names."""
    named = {measure: field_in(measure, fields) for measure in measures if ":" in measure}
    return {measure: field[0] for measure, field in named.items() if field}


def field_names(fields: Sequence[str]) -> list[str]:
    """What names each appearance."""
    return [
        f"{field}#{fields[: index + 1].count(field)}" if field in fields[index + 1 :] else field
        for index, field in enumerate(fields)
    ]


PositionText = Annotated[str, AfterValidator(check_position)]
Attended = Annotated[str, AfterValidator(lambda text: as_tokens(text) and text)]

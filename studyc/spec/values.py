"""Values that are more than their Python type says: spelled numbers, and dates."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, repr=False)
class Spelled:
    """A number or boolean that Python would print otherwise, such as `1.10` or `true`."""

    value: bool | int | float
    text: str

    def __repr__(self) -> str:
        return self.text


def spelled(value: bool | int | float, text: str) -> bool | int | float | Spelled:
    return value if str(value) == text else Spelled(value, text)


class Date(str):
    """A date or time. It is its ISO text, with the parts of a date and a place in time."""

    PARTS = frozenset({"year", "month", "day", "hour", "minute", "second", "weekday"})

    def __getattr__(self, name: str) -> object:
        if name not in self.PARTS:
            raise AttributeError(name)
        return getattr(datetime.fromisoformat(self), name)

    @property
    def days(self) -> float:
        """Since the start of 1970."""
        time = datetime.fromisoformat(self)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / 86_400


def whole_characters(text: str) -> str:
    """JSON spells an emoji as two halves. They are joined, and a lone one becomes U+FFFD."""
    if text.isascii() or not _HALF_A_CHARACTER.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

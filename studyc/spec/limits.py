"""The limits on a study. Each is checked before the work that it bounds."""

from collections import Counter
from dataclasses import dataclass

from studyc.errors import UserError


@dataclass(frozen=True)
class Limit:
    most: int
    of: str
    hint: str

    def check(self, count: float, subject: str) -> None:
        if count > self.most:
            raise UserError(f"{subject} passes the limit of {self.most:,} {self.of}", self.hint)


class Budget:
    """For limits that many parts of a study draw on together."""

    def __init__(self) -> None:
        self._spent: Counter[Limit] = Counter()

    def spend(self, limit: Limit, amount: int = 1) -> None:
        self._spent[limit] += amount
        limit.check(self._spent[limit], "the study")


_TO_A_FILE = "move long `rows` to a file, and check its aliases"
_SHRINK = "`where` and `sample` come later, so shrink the source itself"

YAML_BYTES = Limit(5_000_000, "bytes of YAML, with its includes and aliases", _TO_A_FILE)
YAML_NODES = Limit(100_000, "keys and values, with its includes and aliases", _TO_A_FILE)
YAML_DEPTH = Limit(40, "levels of nesting", "check its aliases")
INCLUDES = Limit(1000, "includes", "join some of the files")
RANGE_VALUES = Limit(2_000_000, "values in all ranges", "shorten them")
NAMES = Limit(
    1000, "models, tasks, probes, interventions, or prompts and counterfactuals", "split the study"
)
CELLS = Limit(100_000, "cells, counting each point of a sweep", "probe fewer layers or concepts")
VARIANTS = Limit(100, "variants", "list fewer values, or vary one key at a time")
SWEEP = Limit(1000, "points in a probe's sweep", "list fewer widths")
FILES = Limit(10_000, "files of a task", "join some of them")
FILE_BYTES = Limit(500_000_000, "bytes in a task's files of examples, unpacked", _SHRINK)
EXAMPLES = Limit(1_000_000, "examples in a task, or sequences in its file", _SHRINK)
TABLE_VALUES = Limit(20_000_000, "examples × columns in a source", _SHRINK)
RANDOM_TOKENS = Limit(10_000_000, "random tokens in a task", "lower `n` or `length`")
DEFINITIONS = Limit(1000, "concepts and helper columns in a task", "split the task")
DEFINITION_DEPTH = Limit(100, "definitions in a chain", "define more of them from the columns")
DERIVED_VALUES = Limit(100_000_000, "examples × concepts in a task", "use `sample`")
VALUES = Limit(
    10_000,
    "values of a concept",
    "set `kind: continuous`, or move it to `examples.columns` if it is only a helper",
)
ANSWERS = Limit(1000, "correct answers of one example", "list fewer")
PROMPT = Limit(100_000, "characters in a prompt", "shorten it, or leave it out with `where`")
TEXT = Limit(500_000_000, "characters in a task's prompts, or in a derived column", "use `sample`")
DEMONSTRATIONS = Limit(1000, "demonstrations in a prompt", "lower `n`")
GENERATED_TEXT = Limit(32_768, "tokens in one generated text", "lower `tokens`")
GENERATED = Limit(
    50_000_000,
    "tokens that are generated for one prompt of a task, or under one intervention",
    "lower `tokens` or `samples`, or use fewer examples, sites or scales",
)
MATCHING = Limit(1, "second for `matches` to search one text", "simplify the pattern")
EXPRESSION = Limit(2000, "characters in an expression", "name its parts in `examples.columns`")
EVALUATION = Limit(
    1_000_000, "characters, digits and items made for one example", "compute it beforehand"
)

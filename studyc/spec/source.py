"""Reads YAML 1.2 into plain data, and remembers where each entry stands."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from studyc.errors import UserError, first_line
from studyc.spec.diagnostics import (
    Diagnostic,
    Findings,
    KeyPath,
    Place,
    Position,
    StudyError,
)

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 40
ENCODING_HINT = "save it as UTF-8, or state its encoding, such as `encoding: cp1252`"
QUOTE_HINT = 'text that starts with a brace, or holds ": ", needs quotes around it'

_TAG = "tag:yaml.org,2002:"
_CUT_AT_HASH = re.compile(r"\s+#\S*\{")
_ZERO_PADDED = re.compile(r"[-+]?0\d+")


@dataclass(frozen=True)
class Spelled:
    """A number or boolean that Python would print otherwise, such as `1.10` or `true`."""

    value: bool | int | float
    text: str

    def __str__(self) -> str:
        return self.text


def spelled(value: bool | int | float, text: str) -> bool | int | float | Spelled:
    return value if str(value) == text else Spelled(value, text)


def read_text(path: Path, encoding: str = "utf-8", hint: str = "save it as UTF-8") -> str:
    try:
        return path.read_bytes().decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        advice = "check the path; those inside a study are relative to the study file"
        raise UserError(f"cannot read {path}: {error.strerror}", advice) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"line {line} of {path} is not {encoding} text", hint) from None


def beside(study: Path, relative: str) -> Path:
    with suppress(RuntimeError):  # `~name` of no user is then a plain file name
        return study.parent / Path(relative).expanduser()
    return study.parent / relative


def read_yaml(path: Path, text: str, findings: Findings) -> tuple[Any, dict[KeyPath, Place]]:
    """The file's data and the place of every entry. Only broken YAML raises."""
    reader = _Reader(path, text, findings)
    return reader.read(), reader.places


class _Reader:
    def __init__(self, path: Path, text: str, findings: Findings) -> None:
        self.file = str(path)
        self.text = text
        self.findings = findings
        self.yaml = YAML(typ="safe", pure=True)
        self.places: dict[KeyPath, Place] = {}

    def read(self) -> Any:
        try:
            root = self.yaml.compose(self.text)
            return None if root is None else self._build(root, (), root)
        except MarkedYAMLError as error:
            tabbed = "\\t" in str(error.problem)
            hint = "indent with spaces, not tabs" if tabbed else QUOTE_HINT
            self._stop(error.problem_mark, f"this is not valid YAML: {error.problem}", hint)
        except (YAMLError, ValueError, RecursionError) as error:
            raise UserError(f"{self.file} is not valid YAML: {first_line(error)}") from None

    def _build(self, node: Node, path: KeyPath, key: Node) -> Any:
        if len(self.places) > MAX_ENTRIES or len(path) > MAX_DEPTH:
            limit = f"{MAX_ENTRIES:,} entries or {MAX_DEPTH} levels"
            self._stop(node.start_mark, f"the file expands past {limit}", "check its aliases")
        self.places[path] = Place(self._position(key.start_mark), self._position(node.start_mark))
        if isinstance(node, MappingNode):
            return {
                name: self._build(value, (*path, name), key)
                for name, (key, value) in self._entries(node, path, depth=0).items()
            }
        if isinstance(node, SequenceNode):
            return [self._build(item, (*path, i), item) for i, item in enumerate(node.value)]
        assert isinstance(node, ScalarNode)
        if _CUT_AT_HASH.match(self.text, node.end_mark.index) and node.style is None:
            message = "YAML reads the rest of this line as a comment"
            self._report(node.end_mark, message, "put quotes around text that holds a `#`")
        return self._scalar(node, keep_spelling=_holds_examples(path))

    def _entries(self, node: Node, path: KeyPath, depth: int) -> dict[Any, tuple[Node, Node]]:
        if not isinstance(node, MappingNode) or depth > MAX_DEPTH:
            self._stop(node.start_mark, "`<<` takes another mapping, or a list of them", None)
        merged: dict[Any, tuple[Node, Node]] = {}
        own: dict[Any, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self._stop(key.start_mark, "a key must be plain text", QUOTE_HINT)
            if key.tag == f"{_TAG}merge":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(base, path, depth + 1) | merged
                continue
            # A constant table may be looked up by number; every other key is a name.
            in_table = len(path) > 3 and path[2] == "constants"
            name = self._scalar(key, keep_spelling=False) if in_table else key.value
            if name in own:
                first = own[name][0].start_mark.line + 1
                message = f"duplicate key `{name}`, first given on line {first}"
                self._report(key.start_mark, message, "remove or rename one of them")
            own.setdefault(name, (key, value))
        return merged | own

    def _scalar(self, node: Node, *, keep_spelling: bool) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if kind not in ("bool", "int", "float") or _ZERO_PADDED.fullmatch(node.value):
            return node.value
        value = self.yaml.constructor.construct_object(node)
        return spelled(value, node.value) if keep_spelling else value

    def _position(self, mark: Any) -> Position:
        return Position(self.file, mark.line + 1, mark.column + 1)

    def _report(self, mark: Any, message: str, hint: str | None) -> None:
        self.findings.add(Diagnostic(self._position(mark), "error", message, hint))

    def _stop(self, mark: Any, message: str, hint: str | None) -> NoReturn:
        self._report(mark, message, hint)
        raise StudyError(self.findings.diagnostics)


def _holds_examples(path: KeyPath) -> bool:
    """Whether `path` leads to a value that a prompt or a label may show."""
    return path[2:4] in (("examples", "grid"), ("examples", "rows")) or path[-2:-1] == ("order",)

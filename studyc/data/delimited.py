"""Reads CSV and TSV files. What a file leaves in doubt is said, with the key that settles it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from studyc.data.names import HEADER_HINT, folded, without_signs
from studyc.data.table import Column, Table, check_before_reading, check_distinct
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.examples import Examples
from studyc.spec.source import split_lines
from studyc.spec.values import spelled

Warn = Callable[[str, str | None], None]

_QUOTE_HINT = "set `quote: none` if quotation marks are ordinary text"
_HEADING_LINES = 100  # allowed for before the header is found; the exact count comes after
_DELIMITERS = ",;\t|"
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quote: str | None

    def reader(self, lines: Any, **options: Any) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, quoting=quoting, **options
        )

    def as_written(self, cells: list[str], record: str) -> Iterator[tuple[str, bool]]:
        """Each cell and whether it stood in quotes, which the csv module does not tell."""
        at = 0
        for cell in cells:
            while record.startswith(" ", at):
                at += 1
            quoted = self.quote is not None and record.startswith(self.quote, at)
            at += len(cell) + 1 + (2 + cell.count(self.quote or "") if quoted else 0)
            yield cell, quoted


def read_delimited(path: Path, text: str, spec: Examples, wanted: Set[str], warn: Warn) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), limits.FILE_BYTES.most))
    dialect = _dialect(text, spec, wanted, path)
    rows = islice(_lines(text, dialect, path, {}), _HEADING_LINES, None)
    check_before_reading(rows, text.count(dialect.delimiter), path)
    signs: dict[str, int] = {}
    if not (lines := list(_lines(text, dialect, path, signs))):
        raise UserError(f"{path} is empty")
    if spec.quote is None:
        _check_quotes(signs, dialect, path, warn)

    if spec.header:
        header, body = list(spec.header), lines
        if list(map(folded, lines[0].cells)) == list(map(folded, header)):
            raise UserError(f"line {lines[0].number} of {path} is a header", "remove `header`")
        for first, *rest in zip(*(cells for _, cells in lines[:_HEADING_LINES]), strict=False):
            if rest[1:] and _is_text([first], spec) and not _is_text(rest, spec):
                message = (
                    f"line {lines[0].number} of {path} is read as data, but looks like a header"
                )
                warn(message, "`header` is for a file that has none")
    else:
        start = 0 if _heads_one_column(text, wanted) else _header_index(lines)
        for number, cells in lines[:start]:
            title = "".join(cells)[:60]
            warn(f"line {number} of {path} is read as a title, not as data: {title}", None)
        header, body = [name.strip() for name in lines[start].cells], lines[start + 1 :]
        if signs.get("padded", 0) > lines[start].number:  # a padded header shows mere layout
            message = f"spaces around cells of {path} are dropped, as on line {signs['padded']}"
            warn(message, "put quotes around text whose spaces matter")
    _check_widths(header, body, dialect, path)
    check_distinct([name for name in header if name], path, f"rename one; {HEADER_HINT}")
    return Table.of(
        {
            name: _typed([cells[index] for _, cells in body], spec.decimal)
            for index, name in enumerate(header)
            if name
        }
    )


def _dialect(text: str, spec: Examples, wanted: Set[str], path: Path) -> _Dialect:
    quote = None if spec.quote == "none" else spec.quote or '"'
    if spec.delimiter:
        return _Dialect(spec.delimiter, quote)
    usual = "\t" if spec.format == "tsv" else ","
    if len(spec.header) == 1 if spec.header else _heads_one_column(text, wanted):
        return _Dialect("\t" if path.name.lower().endswith((".txt", ".txt.gz")) else usual, quote)

    def regularity(delimiter: str) -> tuple[int, bool, int]:
        """How many of the first lines it splits into equally many cells, and into how many."""
        rows = _Dialect(delimiter, quote).reader(io.StringIO(text[:65_536], newline=""))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if spec.header:
            widths = Counter({len(spec.header): widths[len(spec.header)]})
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return count, delimiter == usual == "\t", width

    scores = {delimiter: regularity(delimiter) for delimiter in _DELIMITERS}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if spec.header and scores[best][0] and scores[best] == scores[second]:
        message = f"both {best!r} and {second!r} split {path} into {len(spec.header)} columns"
        raise UserError(message, "state the `delimiter`")
    return _Dialect(best if scores[best][0] else usual, quote)


def _heads_one_column(text: str, wanted: Set[str]) -> bool:
    """Whether the first line, and no later one, is the header. Its text may hold any separator."""
    lines = islice(filter(str.strip, split_lines(text)), _HEADING_LINES)
    first, *rest = [re.split(f"[{_DELIMITERS}]", line.strip()) for line in lines] or [[]]
    wider = (cells for cells in rest[:3] if len(cells) > 1)
    return (
        len(first) == 1
        and _names_all(first, wanted)
        and not any(_names_all(c, wanted) for c in wider)
    )


def _names_all(cells: list[str], wanted: Set[str]) -> bool:
    """Whether a line names every column that the study reads."""
    names = {name for cell in cells for name in (folded(cell), without_signs(cell.strip('" ')))}
    return bool(wanted) and {folded(name) for name in wanted} <= names


def _lines(text: str, dialect: _Dialect, path: Path, signs: dict[str, int]) -> Iterator[Line]:
    """Those that are not blank. `signs` gets the first line on which each oddity is seen."""
    taken: list[str] = []

    def take(line: str) -> str:
        taken.append(line)
        return line

    reader = dialect.reader(map(take, split_lines(text)), skipinitialspace=True, strict=True)
    number, quote = 1, dialect.quote
    try:
        for row in reader:
            record, found = "".join(taken), set[str]()
            if quote is not None and quote in record:
                written = list(dialect.as_written(row, record))
                cells = [cell if quoted else cell.strip() for cell, quoted in written]
                found = {"quoted" if q else "bare quote" for c, q in written if q or quote in c}
            else:
                cells = [cell.strip() for cell in row]
                if any(cells) and dialect.delimiter.join(cells) != record.rstrip("\r\n"):
                    found = {"padded"}
            if taken[1:]:
                found |= _signs_of_joining(taken, row, dialect.delimiter)
            for sign in found:
                signs.setdefault(sign, number)
            if any(cell.strip() for cell in cells):
                yield Line(number, [cell.replace("\r\n", "\n") for cell in cells])
            number = reader.line_num + 1
            taken.clear()
    except csv.Error as error:
        hint = f'close every quote, and double a quote inside quoted text (""); or {_QUOTE_HINT}'
        raise UserError(f"line {number} of {path} cannot be read: {error}", hint) from None


def _signs_of_joining(lines: list[str], cells: list[str], delimiter: str) -> set[str]:
    """Of a row that spans lines. A spreadsheet's cell holds line breaks, but hardly ever a tab."""
    counts = {line.count(delimiter) for line in lines if line.strip()}
    if delimiter == "\t" and any("\t" in cell and cell.splitlines()[1:] for cell in cells):
        return {"rows in quotes" if len(cells) - 1 in counts else "lines in quotes"}
    return {"lines in quotes"} if counts == {len(cells) - 1} else set()


def _check_quotes(signs: dict[str, int], dialect: _Dialect, path: Path, warn: Warn) -> None:
    """Most TSV data sets quote nothing, so a quotation mark in their text can swallow rows."""
    hint = f"{_QUOTE_HINT}, or `quote: '\"'` if they enclose cells"
    if number := signs.get("rows in quotes") or signs.get("lines in quotes"):
        message = f"a quotation mark on line {number} of {path} joins what may be several rows"
        if "rows in quotes" in signs:
            raise UserError(message, hint)
        warn(message, hint)
    elif dialect.delimiter == "\t" and {"quoted", "bare quote"} <= set(signs):
        message = (
            f"quotation marks are taken off a cell on line {signs['quoted']} of {path}, "
            f"though they are text on line {signs['bare quote']}"
        )
        warn(message, hint)


def _header_index(lines: list[Line]) -> int:
    """The first line that is no title. A title is narrower than most rows, or fills one cell."""
    if sum(sum(map(bool, cells)) > 1 for _, cells in lines) * 2 <= len(lines):
        return 0  # a single column, where a title cannot be told from the header
    [(usual, _)] = Counter(len(cells) for _, cells in lines).most_common(1)
    for index, (_, cells) in enumerate(lines):
        filled = sum(map(bool, cells))
        # A header that is one cell short is a fault to report, and no title.
        if filled > 1 and (len(cells) >= usual or filled >= max(3, usual - 1)):
            return index
    return 0


def _check_widths(header: list[str], body: list[Line], dialect: _Dialect, path: Path) -> None:
    needed = max((index for index, name in enumerate(header) if name), default=0) + 1
    quoting = f"put quotes around text that holds {dialect.delimiter!r}"
    for number, cells in body:
        if len(cells) < needed or any(cells[len(header) :]):
            swallowed = any(dialect.delimiter in cell for cell in cells) and len(cells) < needed
            raise UserError(
                f"line {number} of {path} has {len(cells)} cells, but the header has {needed}",
                _QUOTE_HINT if swallowed else f"{quoting}, or state the `delimiter`",
            )
        if any(cells[needed:]):
            message = f"line {number} of {path} has a cell under no heading"
            raise UserError(message, f"name the column, or {quoting}")


def _is_text(cells: list[str], spec: Examples) -> bool:
    return any(isinstance(cell, str) for cell in _typed(cells, spec.decimal))


def _typed(cells: list[str], decimal: str) -> Column:
    """A column as numbers or booleans if all its cells are such, else as text."""
    bare = {cell: cell.strip() for cell in set(cells)}
    filled = {cell: text for cell, text in bare.items() if text}
    swap = str.maketrans(".,", ",.") if decimal == "," else {}
    if all(text.lower() in ("true", "false") for text in filled.values()):
        typed = {cell: spelled(text.lower() == "true", cell) for cell, text in filled.items()}
    elif all(_NUMBER.fullmatch(text.translate(swap)) for text in filled.values()):
        typed = {
            cell: spelled((int if _INTEGER.fullmatch(text) else float)(text.translate(swap)), cell)
            for cell, text in filled.items()
        }
    else:
        typed = {}
    return list(map(typed.get, cells)) if typed else [cell or None for cell in cells]

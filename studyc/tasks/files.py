"""Reads examples from files as people save them. No row is ever dropped in silence."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from studyc.errors import UserError, first_line
from studyc.spec import limits
from studyc.spec.source import ENCODING_HINT, read_text, spelled, split_lines
from studyc.spec.study import Examples
from studyc.tasks.table import Column, Table, check_size, from_rows

Line = tuple[int, list[str]]

_HEADING_LINES = 100  # allowed for before the header is found; the exact count comes after
_DELIMITERS = ",;\t|"
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def read_table(spec: Examples, warn: Callable[[str], None]) -> Table:
    assert spec.file is not None
    path = Path(spec.file)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
        hint = "save it as .csv, .tsv, .json, .jsonl or .parquet"
        raise UserError(f"{path} is no kind of table that studyc reads", hint)
    text = read_text(path, limits.FILE_BYTES, spec.encoding, ENCODING_HINT)
    if "json" in suffix:
        return _read_json(path, text, by_line=suffix != ".json")
    return _read_delimited(path, text, spec, warn)


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq  # slow to import, and `check` should answer at once

    try:
        file = pq.ParquetFile(path)
        facts = file.metadata
        check_size(facts.num_rows, facts.num_columns)
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        limits.FILE_BYTES.check(size, f"{path}, unpacked,")
        _check_distinct(file.schema_arrow.names, path)
        return from_rows(file.read().to_pylist())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {first_line(error)}") from None


def _read_json(path: Path, text: str, *, by_line: bool) -> Table:
    def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _check_distinct([key for key, _ in pairs], path)
        return dict(pairs)

    decoder = json.JSONDecoder(
        parse_float=lambda text: spelled(float(text), text), object_pairs_hook=without_duplicates
    )
    starts = re.finditer(r"(?m)^[ \t]*\S" if by_line else r"[\[,]\s*\{", text)
    _check_before_reading(starts, text.count(","), path)
    rows = []
    for number, part in enumerate(split_lines(text) if by_line else [text]):
        try:
            rows += [decoder.decode(part)] if part.strip() else []
        except json.JSONDecodeError as error:
            line = number + (1 if by_line else error.lineno)
            hint = ".json holds one array of objects, and .jsonl an object on each line"
            raise UserError(f"line {line} of {path} is not JSON: {error.msg}", hint) from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"cannot read {path}: {first_line(error)}") from None
    rows = rows if by_line or not rows else rows[0]
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise UserError(f"{path} is no list of objects", 'write each example as {"name": value}')
    return from_rows(rows)


def _read_delimited(path: Path, text: str, spec: Examples, warn: Callable[[str], None]) -> Table:
    delimiter = spec.delimiter or _delimiter(text, path)
    rows = _lines(text, delimiter, path)
    _check_before_reading(islice(rows, _HEADING_LINES, None), text.count(delimiter), path)
    lines = list(_lines(text, delimiter, path))
    if not lines:
        raise UserError(f"{path} is empty")
    start = _header_index(lines)
    for number, cells in lines[:start]:
        warn(f"line {number} of {path} is read as a title, not as data: {''.join(cells)[:60]}")

    (_, header), body = lines[start], lines[start + 1 :]
    needed = max(index for index, name in enumerate(header) if name) + 1
    for number, cells in body:
        if len(cells) < needed or any(cells[len(header) :]):
            raise UserError(
                f"line {number} of {path} has {len(cells)} cells, but the header has {needed}",
                f"put quotes around text that holds {delimiter!r}, or state the `delimiter`",
            )
        if any(cells[needed:]):
            hint = f"name the column, or put quotes around text that holds {delimiter!r}"
            raise UserError(f"line {number} of {path} has a cell under no heading", hint)
    _check_distinct([name for name in header if name], path)
    return Table.of(
        {
            name: _typed([cells[index] for _, cells in body], spec.decimal)
            for index, name in enumerate(header)
            if name
        }
    )


def _delimiter(text: str, path: Path) -> str:
    """The separator that splits the most of the first lines into equally many cells."""

    def regularity(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(text[:65_536], newline=""), delimiter=delimiter)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    best = max(_DELIMITERS, key=regularity)
    return best if regularity(best)[0] else "\t" if path.suffix.lower() == ".tsv" else ","


def _check_before_reading(rows: Iterator[Any], separators: int, path: Path) -> None:
    """Counts without keeping, since Python's rows take many times the size of their file."""
    limits.TABLE_VALUES.check(separators, str(path))
    limits.EXAMPLES.check(sum(1 for _ in islice(rows, limits.EXAMPLES.most + 1)), str(path))


def _lines(text: str, delimiter: str, path: Path) -> Iterator[Line]:
    """Those that are not blank."""
    reader = csv.reader(split_lines(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if any(cells := [cell.strip().replace("\r\n", "\n") for cell in row]):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        hint = 'close every quote, and double a quote inside quoted text ("")'
        raise UserError(f"line {start} of {path} cannot be read: {error}", hint) from None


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


def _check_distinct(names: list[str], path: Path) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{path} names the column `{name}` twice", "rename one")


def _typed(cells: list[str], decimal: str) -> Column:
    """A column as numbers or booleans if all its cells are such, else as text."""
    typed: dict[str, Any] = {}
    distinct = set(cells) - {""}
    swap = str.maketrans(".,", ",.") if decimal == "," else {}
    if all(cell.lower() in ("true", "false") for cell in distinct):
        typed = {cell: spelled(cell.lower() == "true", cell) for cell in distinct}
    elif all(_NUMBER.fullmatch(cell.translate(swap)) for cell in distinct):
        typed = {
            cell: spelled((int if _INTEGER.fullmatch(cell) else float)(cell.translate(swap)), cell)
            for cell in distinct
        }
    return [typed.get(cell, cell) if cell else None for cell in cells]

"""Reads examples from files as people save them. No row is ever dropped in silence."""

import json
import re
from collections.abc import Set
from pathlib import Path
from typing import Any

from studyc.data.delimited import Warn, read_delimited
from studyc.data.table import Table, check_before_reading, check_distinct, check_size, from_rows
from studyc.data.treebanks import read_treebank
from studyc.errors import UserError, first_line, listing, suggest
from studyc.spec import limits
from studyc.spec.examples import Examples, split_name
from studyc.spec.limits import Budget
from studyc.spec.source import ENCODING_HINT, read_bytes, read_text, split_lines
from studyc.spec.values import spelled

_LONE_HALF = re.compile(
    r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)",  # the first two are passed over
    re.IGNORECASE,
)


def read_table(path: Path, spec: Examples, wanted: Set[str], warn: Warn, budget: Budget) -> Table:
    """`wanted` are the columns that the study reads, which tell a header from a title."""
    spec = spec.model_copy(update={"format": (form := spec.format or split_name(path.name)[1])})
    if form is None:
        hint = "state its `format`, or save it as .csv, .tsv, .json, .jsonl, .parquet or .conllu"
        raise UserError(f"{path} is no kind of table that studyc reads", hint)
    if form == "parquet":
        return _read_parquet(path, budget)
    text = read_text(path, limits.FILE_BYTES, spec.encoding, ENCODING_HINT)
    budget.spend(limits.FILE_BYTES, len(text))
    if form == "conllu":
        return read_treebank(path, text, warn)
    if form in ("csv", "tsv"):
        return read_delimited(path, text, spec, wanted, warn)
    if half := next((found for found in _LONE_HALF.finditer(text) if found[1]), None):
        line = text.count("\n", 0, half.start()) + 1
        message = f"line {line} of {path} has half of a character, {half[1]}, which is read as �"
        warn(message, "the text was probably cut within an emoji")
    documents = _decode_json(path, text, by_line=form == "jsonl")
    rows = documents if form == "jsonl" or not documents else _rows_in(documents[0], spec, path)
    if not _is_table(rows):
        raise UserError(f"{path} is no list of objects", 'write each example as {"name": value}')
    return from_rows(rows)


def _read_parquet(path: Path, budget: Budget) -> Table:
    import pyarrow as pa  # slow to import, and `check` should answer at once
    import pyarrow.parquet as pq

    try:
        packed = path.suffix.lower() == ".gz" and read_bytes(path, limits.FILE_BYTES)
        file = pq.ParquetFile(pa.BufferReader(packed) if packed else path)
        facts = file.metadata
        check_size(facts.num_rows, len(file.schema_arrow.names))
        groups = [facts.row_group(i) for i in range(facts.num_row_groups)]
        limits.FILE_BYTES.check(size := sum(g.total_byte_size for g in groups), str(path))
        budget.spend(limits.FILE_BYTES, size)
        check_distinct(file.schema_arrow.names, path)
        table = file.read()
        # As a double, a single-precision 0.1 would enter a prompt as 0.10000000149011612.
        columns = [
            c.cast(pa.string()).cast(pa.float64()) if pa.types.is_float32(c.type) else c
            for c in table.columns
        ]
        return from_rows(pa.table(columns, table.column_names).to_pylist(maps_as_pydicts="strict"))
    except (OSError, ValueError, KeyError, OverflowError) as error:
        raise UserError(f"cannot read {path}: {first_line(error)}") from None


def _decode_json(path: Path, text: str, *, by_line: bool) -> list[Any]:
    def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        check_distinct([key for key, _ in pairs], path)
        return dict(pairs)

    decoder = json.JSONDecoder(
        parse_float=lambda text: spelled(float(text), text), object_pairs_hook=without_duplicates
    )
    starts = re.finditer(r"(?m)^[ \t]*\S" if by_line else r"[\[,]\s*\{", text)
    check_before_reading(starts, text.count(","), path)
    documents = []
    for number, part in enumerate(split_lines(text) if by_line else [text]):
        try:
            documents += [decoder.decode(part)] if part.strip() else []
        except json.JSONDecodeError as error:
            line = number + (1 if by_line else error.lineno)
            hint = "`format: json` is one array of objects, and `format: jsonl` one on each line"
            raise UserError(f"line {line} of {path} is not JSON: {error.msg}", hint) from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"cannot read {path}: {first_line(error)}") from None
    return documents


def _rows_in(document: Any, spec: Examples, path: Path) -> Any:
    if not isinstance(document, dict):
        if spec.rows_at is not None:
            raise UserError(f"{path} holds a list, and no key `{spec.rows_at}`", "remove `rows_at`")
        return document
    if spec.rows_at is not None:
        if spec.rows_at not in document:
            hint = suggest(spec.rows_at, document, "keys")
            raise UserError(f"{path} has no key `{spec.rows_at}`", hint)
        return document[spec.rows_at]
    tables = [key for key, value in document.items() if value and _is_table(value)]
    if len(tables) > 1:
        message = f"{path} has rows under several keys: {listing(f'`{key}`' for key in tables)}"
        raise UserError(message, f"name one, as in `rows_at: {tables[0]}`")
    if not tables:
        hint = 'write each example as {"name": value}, in a list at the top or under `rows_at`'
        raise UserError(f"{path} is no list of objects, and has none under a key", hint)
    return document[tables[0]]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)

"""A query's rows as text for a paper, a note or a spreadsheet. Users' text stays text in each."""

import csv
import re
from collections.abc import Callable
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from studyc.results.queries import Result

LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    # After the end of a row these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "−": "$-$",
    "≠": r"$\neq$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "↵": r"$\hookleftarrow$",
    "→": r"$\rightarrow$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "²": "$^2$",
    "Δ": r"$\Delta$",
}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def shown(value: Any, column: str = "") -> str:
    """Rounded for reading: a percentage to a tenth, and nothing to fewer than two digits."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(shown(item) for item in value) or "–"
    if not _is_number(value):
        return str(value)
    if isinstance(value, int) or abs(value) >= 1000:
        form = ",d" if isinstance(value, int) else ",.0f"
    else:
        form = ".1f" if column.endswith("%") else "#.2g" if 0 < abs(value) < 0.1 else ".2f"
    sign = "−" if value < 0 and re.search("[1-9]", format(value, form)) else ""
    return sign + format(abs(value), form)


def numeric_columns(result: Result) -> list[bool]:
    return [any(_is_number(row[i]) for row in result.rows) for i in range(len(result.columns))]


def shown_rows(result: Result) -> list[list[str]]:
    return [list(map(shown, row, result.columns)) for row in result.rows]


def latex_text(text: str) -> str:
    escaped = (LATEX_ESCAPES.get(character, character) for character in _CONTROLS.sub(" ", text))
    return "".join("-{}" if part == "-" and "--" in text else part for part in escaped)


def markdown_text(text: str) -> str:
    inline = re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _CONTROLS.sub(" ", text))
    return re.sub(r"^(\s*\d*)([-+=.)])(?=[-=\s]|$)", r"\1\\\2", inline)  # or it might begin a list


def as_latex(result: Result) -> str:
    """A `tabular` that needs the package booktabs."""
    alignment = "".join("r" if numeric else "l" for numeric in numeric_columns(result))
    header, *body = (
        " & ".join(map(latex_text, row)) + r" \\" for row in (result.columns, *shown_rows(result))
    )
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def as_markdown(result: Result) -> str:
    header, *body = (list(map(markdown_text, r)) for r in (result.columns, *shown_rows(result)))
    rule = ["---:" if numeric else "---" for numeric in numeric_columns(result)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def as_csv(result: Result) -> str:
    """Unrounded. Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def inert(value: Any) -> Any:
        runs = isinstance(value, str) and _FORMULA.match(value) and not _NUMERAL.fullmatch(value)
        return f"'{value}" if runs else value

    # With its own line ending the writer quotes a lone CR, which would otherwise begin a row.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows(map(inert, row) for row in (result.columns, *result.rows))
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal)


TABLE_FORMATS: dict[str, Callable[[Result], str]] = {
    "latex": as_latex,
    "markdown": as_markdown,
    "csv": as_csv,
}

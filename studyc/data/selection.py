"""Reads a task's source, and selects its examples from that."""

from collections.abc import Callable
from functools import partial

import numpy as np

from studyc.core.arrays import number_distinct
from studyc.data import names
from studyc.data.cells import as_lists, spells_lists
from studyc.data.evaluation import Evaluator, reporting
from studyc.data.joining import read_files
from studyc.data.names import Definition
from studyc.data.prompts import required_texts
from studyc.data.table import (
    Column,
    Table,
    from_grid,
    from_rows,
    is_nested,
    of_random_tokens,
    plain,
)
from studyc.errors import UserError
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.examples import Subset
from studyc.spec.study import Task


def columns_read(task: Task, at: KeyPath, defined: dict[str, Definition]) -> set[str]:
    """The columns of its source that a task reads."""
    return {name for name, _ in names.uses(task, at, defined)} - {*defined, *task.constants}


def read_source(
    task: Task, at: KeyPath, defined: dict[str, Definition], findings: Findings, download: bool
) -> Table:
    spec = task.examples
    renamed = {key: column for key, column in names.COLUMN_NAMES.items() if key in defined}
    wanted = columns_read(task, at, defined)
    for key, other in renamed.items():
        wanted = wanted - {other} | {key} if other in wanted else wanted
    computed_from = {
        name for name, here in names.uses(task, at, defined) if here[2] not in names.TEMPLATES
    }
    called: dict[str, list[str]] = {}
    if spec.grid is not None:
        table = from_grid(spec.grid)
    elif spec.random_tokens is not None:
        table = of_random_tokens(spec.random_tokens.n, spec.random_tokens.length)
    elif spec.rows is not None:
        table = from_rows(spec.rows)
    else:
        warn = partial(findings.warn, (*at, "examples", "file"))
        table = read_files(spec, wanted, warn, download=download)
        called = names.match_headings(list(table.columns), wanted)
    columns: dict[str, Column] = {}
    for heading, cells in table.columns.items():
        column = cells
        aliases = called.get(heading, [heading])
        column_names = [renamed.get(name, name) for name in aliases]
        if any(name in spec.text for name in aliases):
            column = [None if cell is None else str(cell) for cell in column]
        elif any(name in spec.lists for name in aliases):
            column = as_lists(heading, column)
        elif (
            spec.may_be("csv", "tsv", "xlsx")
            and computed_from & {*column_names}
            and spells_lists(column)
        ):
            first = str(next(filter(None, column)))[:40]
            raise UserError(
                f"each cell of `{heading}` spells a list, as {first} does",
                f"write `lists: [{aliases[0]}]` to read lists, or `text: [{aliases[0]}]` for text",
            )
        columns |= dict.fromkeys(column_names, column)
    return Table.of(columns)


def select(
    source: Table,
    task: Task,
    at: KeyPath,
    defined: dict[str, Definition],
    seed: int,
    findings: Findings,
) -> Table | None:
    """What `first`, `where` and `sample` leave, in that order. None after a reported error."""
    table = None
    most = task.examples.first
    leading = source if most is None else source.take(source.rows[:most])
    with reporting((*at, "examples", "where"), findings):
        table = _filter(Evaluator(leading, task, at, defined, findings), task, at, findings)
    if table is None or not (sample := task.examples.sample):
        return table
    drawn_from = Evaluator(table, task, at, defined, findings)
    with reporting(here := (*at, "examples", "sample"), findings):
        return _sample(drawn_from, sample, seed, partial(findings.warn, here))
    return None


def _filter(evaluator: Evaluator, task: Task, at: KeyPath, findings: Findings) -> Table:
    if task.examples.where is None:
        return evaluator.table
    where = Definition.of(task.examples.where, (*at, "examples", "where"))
    return evaluator.table.take(passing(evaluator, where, findings))


def passing(evaluator: Evaluator, where: Definition, findings: Findings) -> list[int]:
    here = where.at
    passes = [plain(x) for x in evaluator.evaluate(where)]
    if text := next((x for x in passes if isinstance(x, str)), None):
        hint = f"compare it, as in `x == {text!r}`"
        raise evaluator.fail(here, f"`where` gives the text {text!r}, not true or false", hint)
    if any(map(is_nested, passes)):
        raise evaluator.fail(here, "`where` gives a list, not true or false", "try `len(x) > 0`")
    if not any(passes):
        raise evaluator.fail(here, "`where` keeps no example", "check it against the columns")
    if undecided := passes.count(None):
        findings.warn(here, f"`where` drops {undecided:,} examples because it reads an empty value")
    return [index for index, passed in enumerate(passes) if passed]


def _sample(evaluator: Evaluator, sample: Subset, seed: int, warn: Callable[[str], None]) -> Table:
    table = evaluator.table
    noun = "examples" if sample.by is None else f"values of `{sample.by}`"
    groups = number_distinct(
        table.rows if sample.by is None else required_texts(sample.by, evaluator)
    )
    if sample.n > (count := int(groups.max()) + 1):
        warn(f"there are only {count:,} {noun}, so all are kept")
    drawn = np.random.default_rng(seed).permutation(count)[: min(sample.n, count)]
    return table.take(np.flatnonzero(np.isin(groups, drawn)).tolist())

"""Builds a task's dataset: everything about it that no model affects."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from studyc.errors import UserError, listing
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.study import Study, Task
from studyc.tasks import names
from studyc.tasks.concepts import EMPTY, Coding, check_numbers
from studyc.tasks.evaluation import Evaluator, Reported
from studyc.tasks.files import read_table
from studyc.tasks.names import Definition
from studyc.tasks.prompts import Prompts, fill, required_texts
from studyc.tasks.table import Table, from_grid, from_rows, plain


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    source_rows: int
    """The number of examples before `where` and `sample`."""
    prompts: dict[str, Prompts]
    answers: tuple[str, ...] | None
    concepts: dict[str, Coding]


def build_dataset(study: Study, name: str, findings: Findings) -> Dataset | None:
    """The dataset, which is whole only if `findings` holds no error afterwards."""
    task, at = study.tasks[name], ("tasks", name)
    defined = names.definitions(task, at, findings)
    source = None
    with _reporting((*at, "examples", "file"), findings):
        source = _read_source(task, at, defined, findings)
    if findings.is_damaged((*at, "examples", "grid")):
        source = None  # every use of the axis that was set aside would be an error too
    columns = None if source is None else list(source.columns)
    sound = names.check_names(task, at, defined, columns, findings)
    if source is None or not sound or not _joints_are_known(task):
        return None

    try:
        table = _filter(Evaluator(source, task, at, defined, findings), task, at, findings)
    except Reported:
        return None
    if task.examples.sample is not None:
        table = _sample(table, task.examples.sample, study.seed, at, findings)
    evaluator = Evaluator(table, task, at, defined, findings)

    prompts, answers, codings = {}, None, {}
    for variant, template in task.prompt.items():
        with _reporting((*at, "prompt", variant), findings):
            prompts[variant] = fill(template, evaluator)
    if task.answer is not None:
        with _reporting((*at, "answer"), findings):
            answers = tuple(required_texts("answer", evaluator))
    floor = study.thresholds_of(name).min_examples_per_value
    for key, concept in task.concepts.items():
        here = (*at, "concepts", key)
        with _reporting(here, findings):
            if concept.kind == "continuous" and not concept.bins:
                check_numbers(evaluator.column(key), table.describe)
                findings.warn(here, f"no centroid probe takes `{key}`", "give it `bins`")
            else:
                codings[key] = evaluator.coding(key)
                # Tasks can include the same file, so its line alone does not say which is meant.
                subject = f"`{key}` in `{name}`" if len(study.tasks) > 1 else f"`{key}`"
                _warn_of_gaps(subject, codings[key], floor, here, findings)
                _warn_of_lookalikes(subject, codings[key], here, findings)
    return Dataset(table, len(source.rows), prompts, answers, codings)


@contextmanager
def _reporting(at: KeyPath, findings: Findings) -> Iterator[None]:
    try:
        with suppress(Reported):
            yield
    except UserError as error:
        findings.error(at, error.message, error.hint)


def _joints_are_known(task: Task) -> bool:
    parts = {part for concept in task.concepts.values() for part in concept.joint or ()}
    coded = {name for name, c in task.concepts.items() if c.kind == "categorical" or c.bins}
    return parts <= coded


def _read_source(
    task: Task, at: KeyPath, defined: dict[str, Definition], findings: Findings
) -> Table:
    spec = task.examples
    if spec.grid is not None:
        table = from_grid(spec.grid)
    elif spec.rows is not None:
        table = from_rows(spec.rows)
    else:
        table = read_table(spec, lambda text: findings.warn((*at, "examples", "file"), text))
        wanted = {name for name, _ in names.uses(task, at, defined)} - {*defined, *task.constants}
        renamed = names.match_headings(list(table.columns), wanted)
        table = Table.of({renamed.get(k, k): column for k, column in table.columns.items()})
    as_text = {
        name: [None if cell is None else str(cell) for cell in column]
        for name, column in table.columns.items()
        if name in spec.text
    }
    return Table.of({**table.columns, **as_text})


def _filter(evaluator: Evaluator, task: Task, at: KeyPath, findings: Findings) -> Table:
    if task.examples.where is None:
        return evaluator.table
    here = (*at, "examples", "where")
    passes = [plain(x) for x in evaluator.evaluate(Definition.of(task.examples.where, here))]
    if text := next((x for x in passes if isinstance(x, str)), None):
        hint = f"compare it, as in `x == {text!r}`"
        raise evaluator.fail(here, f"`where` gives the text {text!r}, not true or false", hint)
    if not any(passes):
        raise evaluator.fail(here, "`where` keeps no example", "check it against the columns")
    if undecided := passes.count(None):
        findings.warn(here, f"`where` drops {undecided:,} examples because it reads an empty value")
    return evaluator.table.take([index for index, passed in enumerate(passes) if passed])


def _sample(table: Table, size: int, seed: int, at: KeyPath, findings: Findings) -> Table:
    if size > len(table.rows):
        message = f"there are only {len(table.rows):,} examples, so all are kept"
        findings.warn((*at, "examples", "sample"), message)
    order = np.random.default_rng(seed).permutation(len(table.rows))
    return table.take(sorted(order[:size].tolist()))


def _warn_of_gaps(
    subject: str, coding: Coding, floor: int, at: KeyPath, findings: Findings
) -> None:
    if empty := np.count_nonzero(coding.codes == EMPTY):
        findings.warn(at, f"{subject} is empty in {empty:,} examples, which it leaves out")
    counts = np.bincount(coding.codes[coding.codes != EMPTY], minlength=len(coding.labels))
    rare = [coding.labels[index] for index in np.flatnonzero((counts > 0) & (counts < floor))]
    if np.count_nonzero(counts >= floor) < 2:
        message = f"{subject} has fewer than two values with {floor} examples: it gets no verdict"
        findings.warn(at, message, "add examples, or lower `min_examples_per_value`")
    elif rare:
        shown = listing(f"`{label}`" for label in rare)
        findings.warn(at, f"{subject} loses values that have under {floor} examples: {shown}")


def _warn_of_lookalikes(subject: str, coding: Coding, at: KeyPath, findings: Findings) -> None:
    """Labels stay as written, since a model tells them apart. But often it is a slip."""
    spellings: dict[str, str] = {}
    for label in coding.labels if coding.positions is None else ():
        if (other := spellings.setdefault(names.folded(label).rstrip("."), label)) != label:
            message = f"{subject} counts {other!a} and {label!a} as two values"
            findings.warn(at, message, "if they are one, spell them alike")
            return

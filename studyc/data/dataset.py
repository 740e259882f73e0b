"""Builds a task's dataset: everything about it that no model affects."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from studyc.core.arrays import Ints, number_distinct
from studyc.data import names, outcomes
from studyc.data.cells import as_lists, spells_lists
from studyc.data.concepts import Coding
from studyc.data.conversations import prompts_of
from studyc.data.counterfactuals import Counterfactuals, counterfactuals_of
from studyc.data.downloads import NotFetched
from studyc.data.evaluation import Evaluator, Reported
from studyc.data.few_shot import check_few_shot, with_demonstrations
from studyc.data.grouping import Grouping, grouping_of_concept, grouping_of_task
from studyc.data.joining import read_files
from studyc.data.names import Definition
from studyc.data.outcomes import Formula
from studyc.data.prompts import Answer, Prompts, answers_of, foils_among, members_of, required_texts
from studyc.data.splits import given_parts
from studyc.data.table import (
    Column,
    Table,
    from_grid,
    from_rows,
    is_nested,
    of_random_tokens,
    plain,
)
from studyc.data.targets import Target, target_of
from studyc.data.units import Columns, Unit, target_of_answers, unit_of, unit_of_answers
from studyc.errors import UserError
from studyc.spec import limits
from studyc.spec.conversations import FEW_SHOT, OUTPUT
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.examples import Subset
from studyc.spec.study import Study, Task


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    stored: Table
    """The columns that go to the database."""
    source_rows: int
    """The number of examples before `where` and `sample`."""
    prompts: dict[str, Prompts]
    answers: tuple[Answer, ...] | None
    concepts: dict[str, Coding]
    """Those that a centroid probe can take."""
    targets: dict[str, Target]
    binned: dict[str, Target]
    """The continuous concepts that have bins, as those bins."""
    units: dict[str, Unit]
    grouping: Grouping
    """That of the task's split."""
    defined: dict[str, Definition]
    """What each derived column is computed from."""
    foils: tuple[Answer, ...] | None
    counterfactuals: dict[str, Counterfactuals]
    answer_unit: Unit | None
    """What is taken as independent where answers are measured."""
    columns: Columns
    conditions: dict[str, Ints]
    """For each intervention that has a `where`, the examples for which it is true."""
    measures: dict[str, Formula]
    """Those of the output that are expressions."""
    outcomes: dict[str, Formula]
    """The concepts that depend on a model. Their `concepts` and `targets` only stand in."""

    def target(self, concept: str, *, binned: bool) -> Target:
        return self.binned[concept] if binned and concept in self.binned else self.targets[concept]

    def grouping_of(self, concept: str | None, task: Task) -> Grouping | str | None:
        """Without a concept, that of the answers."""
        if concept is not None:
            unit = self.units[concept]
            target = self.targets[concept]
        elif self.answers and self.answer_unit:
            unit = self.answer_unit
            target = target_of_answers(self.answers)
        else:
            return None
        return grouping_of_concept(task, self.grouping, unit, target)


def build_dataset(study: Study, name: str, findings: Findings, *, download: bool) -> Dataset | None:
    """The dataset, which is whole only if `findings` holds no error afterwards."""
    task = study.tasks[name]
    at = ("tasks", name)
    here: KeyPath
    defined = names.definitions(task, at, findings)
    wheres = {
        key: Definition.of(text, ("interventions", key, "where"))
        for key, intervention in study.interventions.items()
        if (text := intervention.condition(study, name)) is not None
    }
    # Under names that no expression can spell, they are read and checked as derived columns are.
    defined |= {f"where of {key}": definition for key, definition in wheres.items()}
    source = None
    with _reporting((*at, "examples", "file"), findings):
        try:
            source = _read_source(task, at, defined, findings, download)
        except NotFetched as absent:
            findings.warn((*at, "examples", "file"), absent.message, absent.hint)
    if findings.is_damaged((*at, "examples", "grid")):
        source = None  # every use of the axis that was set aside would be an error too
    headings = None if source is None else list(source.columns)
    late = outcomes.outcome_names(task, headings or (), defined)
    late_concepts = outcomes.set_apart(task, at, defined, late, findings)
    has_shots = task.few_shot is not None and FEW_SHOT not in {*(headings or ()), *defined}
    can_draw = task.few_shot is None or check_few_shot(
        task, at, defined, findings, is_free=has_shots
    )
    headings = headings and [*headings, *late_concepts, *[FEW_SHOT] * has_shots]
    sound = names.check_names(task, at, defined, headings, findings)
    sound &= can_draw
    if source is None or not sound or not _parts_are_known(task):
        return None

    table = None
    most = task.examples.first
    leading = source if most is None else source.take(source.rows[:most])
    with _reporting((*at, "examples", "where"), findings):
        table = _filter(Evaluator(leading, task, at, defined, findings), task, at, findings)
    if table is not None and (sample := task.examples.sample):
        drawn_from = Evaluator(table, task, at, defined, findings)
        table = None
        with _reporting(here := (*at, "examples", "sample"), findings):
            table = _sample(drawn_from, sample, study.seed, partial(findings.warn, here))
    if table is None:
        return None
    with findings.stopping(at):
        limits.DERIVED_VALUES.check(len(table.rows) * len(task.concepts), f"`{name}`")
    evaluator = Evaluator(table, task, at, defined, findings)
    count = len(table.rows)
    by = None
    if task.split.by is not None:
        with _reporting((*at, "split", "by"), findings):
            by = np.unique(required_texts(task.split.by, evaluator), return_inverse=True)[1]
    given = None
    if task.split.given is not None:
        with _reporting(here := (*at, "split", "given"), findings):
            stated = evaluator.evaluate(Definition.of(task.split.given, here))
            given = given_parts(stated, table.describe)
    grouping = None
    with _reporting((*at, "unit"), findings):
        grouping = replace(grouping_of_task(task, by, Columns(evaluator), count), given=given)
    if has_shots and grouping is not None:
        usual, grouping = grouping, None
        with _reporting(here := (*at, "few_shot"), findings):
            known = answers_of(evaluator) if task.answer is not None else None
            blank = evaluator.replacing({FEW_SHOT: [""] * count})
            unit = unit_of_answers(known, task, defined, Columns(blank), count)
            warn = partial(findings.warn, here)
            shots, grouping = with_demonstrations(
                task, usual, unit.codes, evaluator, study.seed, warn
            )
            evaluator = evaluator.replacing({FEW_SHOT: shots})
    if has_shots and grouping is None:
        return None
    if late_concepts:
        evaluator = evaluator.replacing(
            {n: outcomes.stand_in(task.concepts[n], count) for n in late_concepts}
        )

    prompts = {}
    answers = None
    foils = None
    codings = {}
    for variant in task.templates:
        here = (*at, "prompt", variant) if task.messages is None else (*at, "messages")
        with _reporting(here, findings):
            prompts[variant] = prompts_of(task, variant, evaluator, partial(findings.warn, here))
    if task.generate is not None:
        with _reporting((*at, "generate"), findings):
            limits.GENERATED.check(
                count * task.generate.tokens * task.generate.samples, f"`{name}`"
            )
    for field in re.findall(r"\{(\w+)\}", task.system or ""):
        if field in table.columns or field in defined:
            message = f"`{{{field}}}` is not filled in: a system message is plain text"
            findings.warn((*at, "system"), message, "move it to the prompt")
    if task.answer is not None:
        with _reporting((*at, "answer"), findings):
            answers = _answers("answer", evaluator, prompts)
    if task.foil is not None and answers:
        with _reporting(here := (*at, "foil"), findings):
            foils = _answers("foil", evaluator, prompts)
            pairs = zip(map(members_of, answers), map(members_of, foils), strict=True)
            if both := sum(not set(originals).isdisjoint(other) for originals, other in pairs):
                hint = "leave those out with `where`"
                findings.warn(here, f"in {both:,} examples a foil is also an answer", hint)
    if task.choices is not None and answers:
        with _reporting((*at, "choices"), findings):
            foils = foils_among(_answers("choices", evaluator, prompts), answers, table.describe)
    counterfactuals = {}
    originals = Counterfactuals(prompts, answers, np.ones(len(table.rows), dtype=bool))
    for key, spec in task.counterfactuals.items():
        with _reporting(here := (*at, "counterfactuals", key), findings):
            counterfactuals[key] = counterfactuals_of(
                spec, task, evaluator, originals, study.seed, here, findings
            )
    conditions = {}
    for key, definition in wheres.items():
        with _reporting(definition.at, findings):
            conditions[key] = np.array(_passing(evaluator, definition, findings))
    units = {}
    columns = Columns(evaluator)
    measures, formulas, answer_unit = {}, {}, None
    for key, text in ((k, text) for k, text in task.measures.items() if isinstance(text, str)):
        with _reporting((*at, "measures", key), findings):
            measures[key] = Formula.of(text, task, evaluator, {OUTPUT})
            outcomes.try_out(measures[key])
    with _reporting((*at, "unit"), findings):
        if late_concepts or any(each.asks_of(study, name) for _, each in study.analyses):
            answer_unit = unit_of_answers(answers, task, defined, columns, count)
    targets = {}
    binned = {}
    for key, concept in task.concepts.items():
        here = (*at, "concepts", key)
        probes = study.probes_of(name, key)
        subject = study.naming(name, key)
        with _reporting(here, findings):
            if concept.lacks_bins:
                if not probes and not _is_tested_on(study, name):
                    hint = "add a `linear` probe, or give it `bins`"
                    findings.warn(here, f"no probe takes `{key}`", hint)
            elif not concept.roles:
                codings[key] = evaluator.coding(key)
                _warn_of_lookalikes(subject, codings[key], here, findings)
            targets[key] = target_of(key, concept, evaluator, binned=False)
            if concept.kind == "continuous" and concept.bins:
                binned[key] = target_of(key, concept, evaluator, binned=True)
            if empty := np.count_nonzero(~targets[key].present):
                findings.warn(
                    here, f"{subject} is empty in {empty:,} examples, which it leaves out"
                )
            if key in late_concepts and answer_unit is not None:
                formulas[key] = Formula.of(late_concepts[key], task, evaluator, late)
                stated_unit = task.model_copy(update={"unit": concept.unit})
                units[key] = (
                    unit_of_answers(None, stated_unit, defined, columns, count)
                    if concept.unit
                    else answer_unit
                )
                if task.unit is None and concept.unit is None and units[key].column is None:
                    outcomes.check_rows_are_distinct(subject, prompts, columns)
                continue
            units[key] = unit_of(key, concept, targets[key], task, defined, columns)
            if probes and (rival := units[key].rival):
                findings.warn(
                    here,
                    f"{subject} is settled by `{rival}` too, whose rows are taken as independent",
                    "if the model could read it from that column alone, name that as the `unit`; "
                    "any stated `unit` ends this warning",
                )
    if grouping is None:
        return None
    stored = table if task.examples.store == "all" else table.only(_wanted(task, at, defined))
    return Dataset(
        table,
        stored,
        len(source.rows),
        prompts,
        answers,
        codings,
        targets,
        binned,
        units,
        grouping,
        defined,
        foils,
        counterfactuals,
        answer_unit,
        columns,
        conditions,
        measures,
        formulas,
    )


def _answers(key: str, evaluator: Evaluator, prompts: dict[str, Prompts]) -> tuple[Answer, ...]:
    answers = answers_of(evaluator, key)
    longest = max((max(map(len, each.texts)) for each in prompts.values()), default=0)
    listed = sum(len(each) for each in answers if isinstance(each, tuple))
    limits.TEXT.check(listed * longest, f"a prompt before each listed {key}")
    return answers


def _is_tested_on(study: Study, task: str) -> bool:
    return any(task in probe.other_tasks for probe in study.probes.values())


@contextmanager
def _reporting(at: KeyPath, findings: Findings) -> Iterator[None]:
    with findings.reporting(at), suppress(Reported):
        yield


def _parts_are_known(task: Task) -> bool:
    parts = {part for concept in task.concepts.values() for part in concept.joint or ()}
    coded = {name for name, c in task.concepts.items() if not (c.lacks_bins or c.roles)}
    roles = {role for c in task.concepts.values() if c.roles for role in c.role_names}
    return parts | (roles & set(task.concepts)) <= coded


def _wanted(task: Task, at: KeyPath, defined: dict[str, Definition]) -> set[str]:
    """The columns of its source that a task reads."""
    return {name for name, _ in names.uses(task, at, defined)} - {*defined, *task.constants}


def _read_source(
    task: Task, at: KeyPath, defined: dict[str, Definition], findings: Findings, download: bool
) -> Table:
    spec = task.examples
    renamed = {key: column for key, column in names.COLUMN_NAMES.items() if key in defined}
    wanted = _wanted(task, at, defined)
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


def _filter(evaluator: Evaluator, task: Task, at: KeyPath, findings: Findings) -> Table:
    if task.examples.where is None:
        return evaluator.table
    where = Definition.of(task.examples.where, (*at, "examples", "where"))
    return evaluator.table.take(_passing(evaluator, where, findings))


def _passing(evaluator: Evaluator, where: Definition, findings: Findings) -> list[int]:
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


def _warn_of_lookalikes(subject: str, coding: Coding, at: KeyPath, findings: Findings) -> None:
    """Labels stay as written, since a model tells them apart. But often it is a slip."""
    spellings: dict[str, str] = {}
    for label in coding.labels if coding.positions is None else ():
        if (other := spellings.setdefault(names.folded(label).rstrip("."), label)) != label:
            message = f"{subject} counts {other!a} and {label!a} as two values"
            findings.warn(at, message, "if they are one, spell them alike")
            return

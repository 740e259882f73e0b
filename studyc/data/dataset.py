"""Builds a task's dataset: everything about it that no model affects."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from studyc.core.arrays import Ints
from studyc.data import names, outcomes
from studyc.data.concepts import Coding
from studyc.data.conversations import prompts_of
from studyc.data.counterfactuals import Counterfactuals, counterfactuals_of
from studyc.data.downloads import NotFetched
from studyc.data.evaluation import Evaluator, reporting
from studyc.data.few_shot import check_few_shot, with_demonstrations
from studyc.data.grouping import Grouping, grouping_of_concept, grouping_of_task
from studyc.data.names import Definition
from studyc.data.outcomes import Formula
from studyc.data.prompts import Answer, Prompts, answers_of, foils_among, members_of, required_texts
from studyc.data.selection import columns_read, passing, read_source, select
from studyc.data.splits import given_parts
from studyc.data.table import Table
from studyc.data.targets import Target, target_of
from studyc.data.units import Columns, Unit, target_of_answers, unit_of, unit_of_answers
from studyc.spec import limits
from studyc.spec.conversations import FEW_SHOT, OUTPUT
from studyc.spec.diagnostics import Findings, KeyPath
from studyc.spec.study import Study, Task

Answers = tuple[Answer, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    stored: Table
    """The columns that go to the database."""
    source_rows: int
    """The number of examples before `where` and `sample`."""
    prompts: dict[str, Prompts]
    answers: Answers | None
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
    foils: Answers | None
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
    with reporting((*at, "examples", "file"), findings):
        try:
            source = read_source(task, at, defined, findings, download)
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

    table = select(source, task, at, defined, study.seed, findings)
    if table is None:
        return None
    with findings.stopping(at):
        limits.DERIVED_VALUES.check(len(table.rows) * len(task.concepts), f"`{name}`")
    evaluator = Evaluator(table, task, at, defined, findings)
    count = len(table.rows)
    grouping = _grouping(task, at, evaluator, findings)
    if has_shots and grouping is not None:
        usual, grouping = grouping, None
        with reporting(here := (*at, "few_shot"), findings):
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

    prompts = _prompts(task, at, evaluator, defined, findings)
    answers, foils = _answers_and_foils(task, at, evaluator, prompts, findings)
    counterfactuals = {}
    originals = Counterfactuals(prompts, answers, np.ones(len(table.rows), dtype=bool))
    for key, spec in task.counterfactuals.items():
        with reporting(here := (*at, "counterfactuals", key), findings):
            counterfactuals[key] = counterfactuals_of(
                spec, task, evaluator, originals, study.seed, here, findings
            )
    conditions = {}
    for key, definition in wheres.items():
        with reporting(definition.at, findings):
            conditions[key] = np.array(passing(evaluator, definition, findings))
    units = {}
    columns = Columns(evaluator)
    measures, formulas, answer_unit = {}, {}, None
    for key, text in ((k, text) for k, text in task.measures.items() if isinstance(text, str)):
        with reporting((*at, "measures", key), findings):
            measures[key] = Formula.of(text, task, evaluator, {OUTPUT})
            outcomes.try_out(measures[key])
    with reporting((*at, "unit"), findings):
        if late_concepts or any(each.asks_of(study, name) for _, each in study.analyses):
            answer_unit = unit_of_answers(answers, task, defined, columns, count)
    codings = {}
    targets = {}
    binned = {}
    for key, concept in task.concepts.items():
        here = (*at, "concepts", key)
        probes = study.probes_of(name, key)
        subject = study.naming(name, key)
        with reporting(here, findings):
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
    stored = table if task.examples.store == "all" else table.only(columns_read(task, at, defined))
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


def _grouping(task: Task, at: KeyPath, evaluator: Evaluator, findings: Findings) -> Grouping | None:
    table = evaluator.table
    by = None
    if task.split.by is not None:
        with reporting((*at, "split", "by"), findings):
            by = np.unique(required_texts(task.split.by, evaluator), return_inverse=True)[1]
    given = None
    if task.split.given is not None:
        with reporting(here := (*at, "split", "given"), findings):
            stated = evaluator.evaluate(Definition.of(task.split.given, here))
            given = given_parts(stated, table.describe)
    with reporting((*at, "unit"), findings):
        grouping = grouping_of_task(task, by, Columns(evaluator), len(table.rows))
        return replace(grouping, given=given)
    return None


def _prompts(
    task: Task,
    at: KeyPath,
    evaluator: Evaluator,
    defined: dict[str, Definition],
    findings: Findings,
) -> dict[str, Prompts]:
    table = evaluator.table
    prompts = {}
    for variant in task.templates:
        here = (*at, "prompt", variant) if task.messages is None else (*at, "messages")
        with reporting(here, findings):
            prompts[variant] = prompts_of(task, variant, evaluator, partial(findings.warn, here))
    if task.generate is not None:
        with reporting((*at, "generate"), findings):
            limits.GENERATED.check(
                len(table.rows) * task.generate.tokens * task.generate.samples, f"`{at[1]}`"
            )
    for field in re.findall(r"\{(\w+)\}", task.system or ""):
        if field in table.columns or field in defined:
            message = f"`{{{field}}}` is not filled in: a system message is plain text"
            findings.warn((*at, "system"), message, "move it to the prompt")
    return prompts


def _answers_and_foils(
    task: Task, at: KeyPath, evaluator: Evaluator, prompts: dict[str, Prompts], findings: Findings
) -> tuple[Answers | None, Answers | None]:
    answers = foils = None
    if task.answer is not None:
        with reporting((*at, "answer"), findings):
            answers = _answers("answer", evaluator, prompts)
    if task.foil is not None and answers:
        with reporting(here := (*at, "foil"), findings):
            foils = _answers("foil", evaluator, prompts)
            pairs = zip(map(members_of, answers), map(members_of, foils), strict=True)
            if both := sum(not set(originals).isdisjoint(other) for originals, other in pairs):
                hint = "leave those out with `where`"
                findings.warn(here, f"in {both:,} examples a foil is also an answer", hint)
    if task.choices is not None and answers:
        with reporting((*at, "choices"), findings):
            choices = _answers("choices", evaluator, prompts)
            foils = foils_among(choices, answers, evaluator.table.describe)
    return answers, foils


def _answers(key: str, evaluator: Evaluator, prompts: dict[str, Prompts]) -> Answers:
    answers = answers_of(evaluator, key)
    longest = max((max(map(len, each.texts)) for each in prompts.values()), default=0)
    listed = sum(len(each) for each in answers if isinstance(each, tuple))
    limits.TEXT.check(listed * longest, f"a prompt before each listed {key}")
    return answers


def _is_tested_on(study: Study, task: str) -> bool:
    return any(task in probe.other_tasks for probe in study.probes.values())


def _parts_are_known(task: Task) -> bool:
    parts = {part for concept in task.concepts.values() for part in concept.joint or ()}
    coded = {name for name, c in task.concepts.items() if not (c.lacks_bins or c.roles)}
    roles = {role for c in task.concepts.values() if c.roles for role in c.role_names}
    return parts | (roles & set(task.concepts)) <= coded


def _warn_of_lookalikes(subject: str, coding: Coding, at: KeyPath, findings: Findings) -> None:
    """Labels stay as written, since a model tells them apart. But often it is a slip."""
    spellings: dict[str, str] = {}
    for label in coding.labels if coding.positions is None else ():
        if (other := spellings.setdefault(names.folded(label).rstrip("."), label)) != label:
            message = f"{subject} counts {other!a} and {label!a} as two values"
            findings.warn(at, message, "if they are one, spell them alike")
            return

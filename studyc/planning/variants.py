"""Plans a study's variants. Their steps share the study's results through their keys alone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from studyc.core.plan import Labels, Plan
from studyc.core.steps import Row, Step
from studyc.errors import UserError
from studyc.models.checkpoints import Weights
from studyc.models.tokens import tokenizer_for
from studyc.planning.building import plan_analyses
from studyc.planning.checking import CheckedStudy, check_file
from studyc.planning.models import ResolvedModel, resolve_models
from studyc.planning.planner import Planner
from studyc.spec import limits
from studyc.spec.diagnostics import StudyError
from studyc.spec.loading import load_variant
from studyc.spec.study import Study
from studyc.spec.variants import Choice, Variant
from studyc.steps.judging import Judge
from studyc.steps.robustness import CompareVariant

_OTHER_SEEDS = 2


@dataclass(frozen=True)
class PlannedVariant:
    number: int
    variant: Variant
    checked: CheckedStudy | None = None
    models: list[ResolvedModel] = field(default_factory=list)
    steps: tuple[Step, ...] = ()
    error: str | None = None

    @property
    def labels(self) -> Labels:
        choices = self.variant.choices
        key, value = ", ".join(c.key for c in choices), ", ".join(c.text for c in choices)
        return {"variant": self.number, "key": key, "value": value}

    @property
    def row(self) -> Row:
        choices = [f"{choice.key}: {choice.text}" for choice in self.variant.choices]
        about = {"name": self.variant.name, "choices": choices, "is_stated": bool(self.variant.at)}
        return {**self.labels, **about, "error": self.error}


def usual_variants(study: Study, models: Sequence[ResolvedModel]) -> Iterator[Variant]:
    """Those that `--robust` adds."""
    yield from (Variant.of(("seed",), study.seed + 1 + more) for more in range(_OTHER_SEEDS))
    # A start token would move every position that is counted from the start.
    counts_tokens = re.search(r'"token:\d', study.model_dump_json(warnings=False))
    for model in {model.name: model for model in models}.values():
        spec = study.models[model.name]
        tasks = [study.tasks[task] for task in study.tasks_of(model.name)]
        if isinstance(model.origin, Weights) and not spec.untrained:
            # It answers by chance, so `keep` might leave nothing to test.
            selecting = (name for name in study.tasks_of(model.name) if study.tasks[name].keep)
            all_kept = (Choice(("tasks", name, "keep"), "all") for name in selecting)
            yield Variant.of(("models", model.name, "untrained"), True, *all_kept)
        # A chat's template and an encoder need their first token.
        is_plain = not counts_tokens and any(
            not (task.is_chat or task.examples.stream) for task in tasks
        )
        if (
            isinstance(model.origin, Weights)
            and is_plain
            and not model.is_encoder
            and model.reachable
        ):
            tokenizer = tokenizer_for(model.origin.checkpoint)
            is_needed = any(each.needs_start_token(study, model.name) for _, each in study.analyses)
            has_start = is_needed or tokenizer.adds_start_token if spec.bos is None else spec.bos
            if tokenizer.has_start_token:
                yield Variant.of(("models", model.name, "bos"), not has_start)
    for name, analysis in study.analyses:
        yield from analysis.usual_variants(name, study)


def plan_variants(
    checked: CheckedStudy,
    plan: Plan,
    further: Iterable[Variant],
    *,
    trusted: bool,
    must_reach: bool,
) -> list[PlannedVariant]:
    """One that cannot be planned has its error. A `further` one that `check` refuses is dropped."""
    variants = {variant.name: variant for variant in checked.file.variants}
    studies = dict(checked.variants)
    for variant in (each for each in further if each.name not in studies):
        try:
            studies[variant.name] = check_file(load_variant(checked.file, variant), download=True)
        except StudyError:
            continue
        variants[variant.name] = variant
        limits.VARIANTS.check(len(variants), "with `--robust`, the study")
    judges = _judges(plan.steps)
    planned = []
    for number, (name, variant) in enumerate(variants.items(), start=1):
        try:
            models = resolve_models(studies[name], trusted=trusted, must_reach=must_reach)
            steps = _steps(Planner(studies[name], models, name, judges), checked.study, judges)
            planned.append(PlannedVariant(number, variant, studies[name], models, steps))
        except UserError as error:
            planned.append(PlannedVariant(number, variant, error=cause_of(error)))
    return planned


def joined(plan: Plan, variants: Sequence[PlannedVariant]) -> Plan:
    """Of a variant's rows, only the comparisons reach the database."""
    steps = [(each, step) for each in variants for step in each.steps]
    outputs = ((each.labels, step) for each, step in steps if isinstance(step, CompareVariant))
    return replace(
        plan,
        steps=(*plan.steps, *(step for _, step in steps)),
        outputs=(*plan.outputs, *outputs),
        tables={**plan.tables, "variants": [each.row for each in variants]},
    )


def cause_of(error: Exception) -> str:
    if isinstance(error, StudyError):
        return "; ".join(each.message for each in error.diagnostics if each.severity == "error")
    return error.message if isinstance(error, UserError) else str(error)


def _judges(steps: Iterable[Step]) -> dict[str, Judge]:
    return {step.claims.analysis: step for step in steps if isinstance(step, Judge)}


def _steps(planner: Planner, written: Study, judges: Mapping[str, Judge]) -> tuple[Step, ...]:
    """Only what the findings need."""
    plan_analyses(planner)
    study = planner.study
    twins = tuple(
        model.label
        for model in planner.models
        if study.models[model.name].untrained
        and not written.models.get(model.name, study.models[model.name]).untrained
    )
    needed = set[Step]()
    for name, judge in _judges(list(planner.draft.steps.values())).items():
        if name in judges:
            before, after = (dict(each.analyses)[name].effect_sign for each in (written, study))
            claims = {"as_written": judges[name].claims, "varied": judge.claims}
            needed.add(
                planner.draft.add(
                    CompareVariant, judge.about, twins=twins, effect_sign=before * after, **claims
                )
            )
    steps = planner.draft.freeze().steps
    for step in reversed(steps):
        needed.update(step.inputs if step in needed else ())
    return tuple(step for step in steps if step in needed)

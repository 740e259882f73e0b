"""What the commands print."""

import json
import math
import re
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from decimal import Decimal
from textwrap import fill
from typing import Any

from studyc import UserError
from studyc.api.cleaning import Cleaning
from studyc.api.planning import Preview
from studyc.api.running import Run
from studyc.cli.formats import Format
from studyc.core.registry import plugins
from studyc.core.steps import Row
from studyc.data.prompts import members_of
from studyc.errors import in_bytes, listing
from studyc.planning.checking import CheckedStudy
from studyc.reporting.findings import Finding, findings_of
from studyc.reporting.formats import written
from studyc.reporting.phrases import counted
from studyc.reporting.tasks import tasks_of
from studyc.results.database import open_results
from studyc.results.queries import Result
from studyc.spec.diagnostics import Diagnostic

_WIDEST, _MOST_FINDINGS = 100, 10
_PARTICULARS = re.compile(r"`[^`]*`|\d[\d,.]*%?")
_WARNINGS = """
SELECT concat_ws(' · ', model, task, nullif(prompt, 'default'), nullif(read_at, 'last')),
    message, hint FROM warnings"""


def tell(message: object) -> None:
    print(message, file=sys.stderr)


def tell_notice(result: Result) -> None:
    if result.notice:
        tell(f"warning: {result.notice}")


def print_result(result: Result, form: Format) -> None:
    if form == Format.json:
        if len(set(result.columns)) < len(result.columns):
            raise UserError("JSON needs distinct column names", "rename the repeated ones with AS")
        print(json.dumps(_jsonable(result.records()), indent=2, default=str))
    elif form == Format.table:
        _print_table(result.columns, result.rows)
    else:
        print(written(result, form), end="")


def print_run(run: Run, *, tables: bool) -> None:
    with open_results(run.folder) as results:
        warnings = results.query(_WARNINGS).rows
        parts = [
            part for p in plugins() if tables and p.summary for part in p.summary(results.query)
        ]
        [(question,)] = results.query("SELECT study ->> 'question' FROM shown_run").rows
        scores = [row["score"] for row in tasks_of(results)]
        findings = findings_of(results)
        failed = results.query("SELECT name, error FROM variants WHERE error IS NOT NULL").rows
        expectations = results.query("FROM expectations").records()
    for row in warnings:
        warn(*row)
    for name, error in failed:
        warn(f"the variant `{name}` failed", error, None)
    for part in parts:
        if isinstance(part, str):
            print(printable(part))
        elif part[1].rows:
            print(part[0], end="\n" * bool(part[0]))
            print_result(part[1], Format.table)
            print()
    _print_findings([question, *scores], findings)
    _print_expectations(expectations)
    tell(
        f"Steps computed: {run.steps_computed:,}. Cached: {run.steps_cached:,}. "
        f"Models loaded: {run.models_loaded}."
    )
    print(f"Report: {run.report}" if run.report else f"Results: {run.folder}")


def _print_findings(opening: list[str | None], findings: list[Finding]) -> None:
    width = min(_WIDEST, shutil.get_terminal_size().columns)

    def say(text: str, indent: str = "") -> None:
        options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
        print(
            fill(printable(text), width, initial_indent=indent, subsequent_indent=indent, **options)
        )

    for line in (lines := list(filter(None, opening)))[:_MOST_FINDINGS]:
        say(line)
    print(end="\n" * bool(lines))
    for finding in findings[:_MOST_FINDINGS]:
        say(finding.answer)
        subject = f"[{finding.subject.replace(' · ', ', ')}]"
        say(" ".join((finding.line, *finding.other_verdicts, subject)).lstrip(), "  ")
        if finding.caution:
            say(f"Caution: {finding.caution}.", "  ")
        print()
    if rest := len(lines[_MOST_FINDINGS:]) + len(findings[_MOST_FINDINGS:]):
        print(f"The report has {counted(rest, 'more finding')}.\n")


def _print_expectations(expectations: list[Row]) -> None:
    for row in (row for row in expectations if not row["holds"]):
        observed = f" ({row['observed']})" if row["observed"] else ""
        print(printable(f"The expectation “{row['name']}” fails: {row['reason']}{observed}."))
    if expectations:
        n_held, n_late = (
            sum(r[key] == value for r in expectations)
            for key, value in (("holds", True), ("in_advance", False))
        )
        late = f" Stated after its result: {n_late:,}." * bool(n_late)
        print(f"Expectations that hold: {n_held:,} of {len(expectations):,}.{late}\n")


def tell_warnings(warnings: Sequence[Diagnostic], *, every: bool = False) -> None:
    """Those that differ only in their names and numbers are told once, with a count of the rest."""
    groups: dict[object, list[Diagnostic]] = defaultdict(list)
    for number, warning in enumerate(warnings):
        groups[
            number if every else _PARTICULARS.sub("", warning.message.partition(": ")[0])
        ].append(warning)
    for first, *rest in groups.values():
        for warning in (first, *rest) if len(rest) < 2 else (first,):
            tell(warning)
        if len(rest) >= 2:
            names = dict.fromkeys(
                name for w in rest for name in re.findall("`[^`]*`", w.message)[:1]
            )
            about = f", of {listing(names, 6)}" * bool(names)
            tell(
                f"  and {len(rest):,} more like it{about}; `studyc check --all-warnings` lists each"
            )


def print_plan_json(preview: Preview) -> None:
    steps = [
        {"kind": s.step.kind, "device": s.step.device, "cached": s.cached, "why": s.why}
        | {"size": s.step.size, **s.step.about}
        | ({"variant": s.step.study_variant} if s.step.study_variant else {})
        for s in preview.steps
    ]
    summary = {"cells": preview.cells, "device": preview.device, "models": preview.models}
    summary["bytes"] = asdict(preview.footprint) | {"model": preview.model_bytes}
    summary |= {"units": preview.units, "seconds": preview.seconds, "variants": preview.variants}
    print(json.dumps(summary | {"tokens": preview.tokens, "steps": steps}, indent=2))


def print_plan(preview: Preview) -> None:
    print(
        f"{counted(preview.cells, 'cell')} in {len(preview.steps):,} steps, into {preview.folder}\n"
    )
    for model in preview.models:
        facts = [model["source"], model["revision"][:12] or "unreachable", model.get("dtype")]
        facts += ["untrained"] * model["untrained"]
        print(f"{model['model']}: {', '.join(filter(None, facts))}, on {preview.device}")
        for sample in (sample for sample in preview.tokens if sample["model"] == model["model"]):
            prompt, answer = (
                json.dumps(sample[f"{part}_tokens"], ensure_ascii=False)
                for part in ("prompt", "answer")
            )
            expected = f" → {answer}" if sample["answer_tokens"] else ""
            which = ", ".join(filter(None, (sample["task"], sample.get("counterfactual"))))
            print(f"  {which}, {sample['prompt']} prompt: {prompt}{expected}")
            for warning in sample["warnings"]:
                warn(f"{model['model']} · {sample['task']}", **warning)
    print_units(preview.units)
    groups = Counter(
        (
            status.step.kind,
            " · ".join(str(v) for k, v in status.step.about.items() if k in ("model", "task")),
            status.step.device,
            status.step.size,
            status.why or "cached",
        )
        for status in preview.steps
        if not status.step.study_variant
    )
    print()
    rows = [(*group[:3], count, *group[3:]) for group, count in groups.items()]
    _print_table(["step", "of", "device", "count", "size of each", "state"], rows)
    if preview.variants:
        print()
        costs = (
            (v["name"], v["steps"], v["error"] or (v["seconds"] and _in_time(v["seconds"])) or None)
            for v in preview.variants
        )
        _print_table(["variant", "further steps", "about"], costs)
    need = preview.footprint
    print(f"\nDisk: {in_bytes(need.disk_least)} to {in_bytes(need.disk_most)} more.", end=" ")
    more = f", and {in_bytes(preview.model_bytes)} for a model" if preview.model_bytes else ""
    print(f"Memory: about {in_bytes(need.memory)}{more}.")
    if preview.seconds is not None:
        print(f"Time: about {_in_time(preview.seconds)} here, if every example is kept.")


def _in_time(seconds: float) -> str:
    unit, length = next(
        (u, n)
        for u, n in (("hour", 3600), ("minute", 60), ("second", 1))
        if seconds >= 2 * n or n == 1
    )
    return counted(int(float(f"{max(1, round(seconds / length)):.2g}")), unit)


def print_units(units: list[Row]) -> None:
    concepts = defaultdict(list)
    for row in units:
        concepts[row["task"], row["unit"], row["n_units"]].append(row["concept"])
    for (task, unit, count), names in concepts.items():
        noun = "examples" if unit is None else f"values of `{unit}`"
        taken = f"{count:,} {noun} are taken as independent"
        print(printable(f"{task}: {taken} for {listing(names)}"))


def print_pairs(checked: CheckedStudy) -> None:
    for task, name, pair in checked.pairs:
        other = checked.study.tasks[task].counterfactuals[name]
        noise = f", which has noise of {other.noise:g} at `{other.at}`" if other.noise else ""
        print(printable(f"{task}: an example, and its counterfactual `{name}`{noise}:"))
        for text, answer in pair:
            due = f" → {listing(map(repr, members_of(answer)), 3)}" if answer else ""
            print(f"  {text!r}{due}")


def print_cleaning(cleaning: Cleaning, *, dry_run: bool) -> None:
    sizes: Counter[str] = Counter()
    for path, size in cleaning.stale.items() if dry_run else ():
        sizes[cleaning.names[path]] += size
    for name, size in sizes.most_common():
        print(f"{in_bytes(size):>9}  {printable(name)}")
    stale = f"{in_bytes(sum(cleaning.stale.values()))} in {len(cleaning.stale):,} files"
    needed = f"The study needs the other {in_bytes(cleaning.kept_bytes)} of its cache."
    tell(f"{'Would free' if dry_run else 'Freed'} {stale} of {cleaning.folder}. {needed}")


def warn(subject: str, message: str, hint: str | None) -> None:
    tell(f"warning: {UserError(f'{subject}: {message}', hint)}")


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Never wraps or cuts a cell: a shortened number would be a wrong one."""
    rows = list(rows)
    numeric = [
        any(type(row[i]) in (int, float, Decimal) for row in rows) for i in range(len(columns))
    ]
    lines = [list(columns), *([_shown(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["─" * width for width in widths])
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print(
            "  ".join(
                text.rjust(w) if right else text.ljust(w) for text, w, right in cells
            ).rstrip()
        )


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    return printable("–" if value in (None, "") else str(value))


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value

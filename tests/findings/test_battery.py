"""A slice of the battery: every registered analysis in a planted world, and in some null ones."""

from functools import cache

import pytest

from benchmarks import battery
from benchmarks.battery_worlds import NULLS, OF_LONG_TEXTS
from studyc.core.registry import registered

pytestmark = pytest.mark.slow

# A new analysis is of the first kind, and so faces every null. The others face the likeliest.
SLICE = {
    "one token": NULLS,
    "generating": ["At chance", "Label in text"],
    "pooling": ["Repeated rows", "Missing class", *OF_LONG_TEXTS],
    "attending": ["Random labels", "Untrained"],
}


@cache
def findings_in(design):
    kinds = (kind for kind in battery.KINDS if design in (*SLICE[kind], "Planted"))
    return [row for k in kinds for row in battery.findings_in(design, "synthetic", 0, kind=k)]


def test_every_analysis_finds_what_is_planted_or_only_describes():
    rows = findings_in("Planted")
    assert {row["type"] for row in rows} == {*registered("probes"), *registered("interventions")}
    missed = [row for row in rows if row["verdict"] not in ("yes", None)]
    assert [row["finding"] for row in missed if not battery.is_null("Planted", row)] == []
    assert len({row["finding"] for row in rows}) == len(rows)


@pytest.mark.parametrize("design", NULLS | OF_LONG_TEXTS)
def test_no_analysis_passes_a_null_more_than_chance_allows(design):
    """A world has up to 45 claims. They share its luck, and a patch and an ablation most of all."""
    rows = [row for row in findings_in(design) if battery.is_null(design, row)]
    assert len(rows) >= 7
    assert len([row["finding"] for row in rows if row["verdict"] == "yes"]) <= 2


def test_the_table_counts_worlds():
    worlds = [{"design": name, "findings": findings_in(name)} for name in battery.DESIGNS]
    lines = battery.table(worlds).splitlines()
    assert [line.count("|") for line in lines] == [12] * len(lines)
    assert all(line.endswith("| 100% |") for line in lines[2:-1] if "false_alarms" not in line)

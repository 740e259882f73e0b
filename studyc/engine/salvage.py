"""What can still be reported when some steps have failed."""

from dataclasses import replace

from studyc.engine.ledger import Ledger
from studyc.engine.workbench import Workbench
from studyc.models.devices import Placement
from studyc.planning.plan import Plan
from studyc.steps.base import Step


def salvage(plan: Plan, ledger: Ledger) -> Plan:
    """The finished part of a plan. A step that sums up many is computed over those that exist."""
    missing = {step for step in plan.steps if not ledger.is_cached(step)}
    bench, finished = Workbench(ledger, Placement("cpu")), dict[Step, Step]()
    for step in plan.steps:
        if step not in missing:
            finished[step] = step
        elif (smaller := step.without(missing)) and not bench.compute([smaller], _unheard).error:
            finished[step] = smaller
    return replace(
        plan,
        steps=tuple(finished.values()),
        outputs=tuple((labels, finished[s]) for labels, s in plan.outputs if s in finished),
        exports=tuple(filter(None, (export.without(missing) for export in plan.exports))),
    )


def _unheard(done: float) -> None:
    pass

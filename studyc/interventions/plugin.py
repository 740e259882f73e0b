"""All that patching, ablation, steering and knockouts add to studyc."""

from studyc.core.registry import Plugin

from .findings import methods, wording
from .knockout import KnockoutIntervention
from .limits import LIMITS
from .replacing import AblateIntervention, PatchIntervention
from .scopes import plan_angles
from .steering import SteerIntervention
from .summary import summarise
from .thresholds import PatchingThresholds

PLUGIN = Plugin(
    __package__,
    main_table="intervention_effects",
    interventions=(PatchIntervention, AblateIntervention, SteerIntervention, KnockoutIntervention),
    thresholds=PatchingThresholds,
    limits=LIMITS,
    comparisons=plan_angles,
    views=("views.sql",),
    tables=("tables.sql", "audits.sql"),
    figures=("figures",),
    section="patching.html",
    wording=wording,
    methods=methods,
    summary=summarise,
    order=40,
)

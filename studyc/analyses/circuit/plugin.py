"""All that circuits add to studyc."""

from studyc.core.registry import Plugin

from .export import mib_files
from .findings import methods, wording
from .options import EDGES, CircuitIntervention
from .thresholds import CircuitThresholds

PLUGIN = Plugin(
    __package__,
    main_table="circuit_searches",
    interventions=(CircuitIntervention,),
    thresholds=CircuitThresholds,
    limits=(EDGES,),
    figures=("figures",),
    section="circuits.html",
    wording=wording,
    methods=methods,
    formats={"mib": mib_files},
    order=42,
)

"""All that distributed alignment search adds to studyc."""

from studyc.core.registry import Plugin

from .findings import findings, methods
from .options import TRAINED_PAIRS, DasProbe

PLUGIN = Plugin(
    __package__,
    main_table="interchanges",
    probes=(DasProbe,),
    limits=(TRAINED_PAIRS,),
    figures=("figures",),
    section="das.html",
    findings=findings,
    methods=methods,
    order=35,
)

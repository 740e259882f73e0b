"""All that distributed alignment search adds to studyc."""

from studyc.core.registry import Plugin

from .options import TRAINED_PAIRS, DasProbe

PLUGIN = Plugin(
    __package__,
    main_table="interchanges",
    probes=(DasProbe,),
    limits=(TRAINED_PAIRS,),
    figures=("figures",),
    section="das.html",
    order=35,
)

"""All that principal components add to studyc."""

from studyc.core.registry import Plugin

from .findings import findings, methods
from .options import COORDINATES, PcaProbe

PLUGIN = Plugin(
    __package__,
    main_table="components",
    probes=(PcaProbe,),
    limits=(COORDINATES,),
    figures=("figures",),
    section="components.html",
    findings=findings,
    methods=methods,
    order=45,
)

"""All that the logit lens adds to studyc."""

from studyc.core.registry import Plugin

from .findings import findings, methods
from .options import LensProbe
from .summary import summarise

PLUGIN = Plugin(
    __package__,
    main_table="lens",
    probes=(LensProbe,),
    figures=("figures",),
    section="lens.html",
    findings=findings,
    methods=methods,
    summary=summarise,
    order=35,
)

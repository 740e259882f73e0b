"""All that the logit lens adds to studyc."""

from studyc.core.registry import Plugin

from .options import LensProbe
from .summary import summarise

PLUGIN = Plugin(
    __package__,
    main_table="lens",
    probes=(LensProbe,),
    figures=("figures",),
    section="lens.html",
    findings="lens_found.html",
    summary=summarise,
    order=35,
)

"""All that concept erasure adds to studyc."""

from studyc.core.registry import Plugin

from .findings import findings, methods
from .options import ERASED_VALUES, LeaceProbe

PLUGIN = Plugin(
    __package__,
    main_table="erasures",
    probes=(LeaceProbe,),
    limits=(ERASED_VALUES,),
    section="leace.html",
    findings=findings,
    methods=methods,
    order=36,
)

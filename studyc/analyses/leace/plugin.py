"""All that concept erasure adds to studyc."""

from studyc.core.registry import Plugin

from .options import ERASED_VALUES, LeaceProbe

PLUGIN = Plugin(
    __package__,
    main_table="erasures",
    probes=(LeaceProbe,),
    limits=(ERASED_VALUES,),
    section="leace.html",
    order=36,
)

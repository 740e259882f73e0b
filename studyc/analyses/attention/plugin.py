"""All that attention probes add to studyc."""

from studyc.core.registry import Plugin

from .findings import methods, wording
from .options import SCORES, AttentionProbe

PLUGIN = Plugin(
    __package__,
    main_table="attention_scores",
    probes=(AttentionProbe,),
    limits=(SCORES,),
    figures=("figures",),
    section="attention.html",
    wording=wording,
    methods=methods,
    order=36,
)

"""All that similarity probes add to studyc."""

from studyc.core.registry import Plugin

from .findings import methods, wording
from .options import KERNELS, PAIRS, SimilarityProbe

PLUGIN = Plugin(
    __package__,
    main_table="similarities",
    probes=(SimilarityProbe,),
    limits=(KERNELS, PAIRS),
    figures=("figures",),
    section="similarity.html",
    wording=wording,
    methods=methods,
    order=48,
)

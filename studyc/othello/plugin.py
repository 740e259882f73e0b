"""All that Othello adds to studyc, but for its command."""

from studyc.core.registry import Plugin

from .adapter import OthelloGpt
from .options import Othello
from .steps import OthelloThresholds

PLUGIN = Plugin(
    __package__,
    main_table="legal_moves",
    sources=(Othello,),
    adapters=(OthelloGpt(),),
    thresholds=OthelloThresholds,
    section="legal_moves.html",
    order=90,
)

"""What all figures share."""

from collections.abc import Callable
from typing import Any

import altair as alt

from studyc.results.database import Row

Figure = Callable[..., alt.TopLevelMixin | None]

# Okabe and Ito's colours, which colour-blind readers tell apart, and two greys.
COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#e69f00",
    "#cc79a7",
    "#56b4e9",
    "#f0e442",
    "#000",
    "#777",
    "#bbb",
]
_COLUMNS = 4


def panels(chart: Any, rows: list[Row], width: int = 210, height: int = 160) -> Any:
    # Users' names stay data: panels are ordered by a number, never by an expression of names.
    places = {panel: place for place, panel in enumerate(dict.fromkeys(r["panel"] for r in rows))}
    data = {"values": [row | {"place": places[row["panel"]]} for row in rows]}
    header = alt.Header(
        labelExpr="split(datum.value, '\\n')", labelFontSize=12, labelLimit=width + 50
    )
    facet = alt.Facet(
        "panel:N", title=None, header=header, sort=alt.EncodingSortField("place", op="min")
    )
    return chart.properties(width=width, height=height).facet(facet, data=data, columns=_COLUMNS)

"""What a figure is, and the look that all share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from studyc.core.steps import Row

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
FLAT = alt.Axis(labelAngle=0)
# Over a short range Vega still puts ticks at halves, which a rounding format would label twice.
WHOLE = {"tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : datum.value"}
# Vega cuts a label at its limit, and 0 is no limit.
STYLE = {
    "axis": {"labelLimit": 0, "labelFontSize": 11, "titleFontWeight": "normal"},
    "legend": {"labelLimit": 0, "labelFontSize": 11, "titleFontWeight": "normal"},
    "header": {"labelLimit": 0, "labelFontSize": 12},
}
_WIDTH = 1100  # of a row of panels


@dataclass(frozen=True)
class Figure:
    """A query, whose `$names` are the figure's arguments, and a chart of its rows."""

    query: str
    draw: Callable[[list[Row]], Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    choices: str | None = None
    """The table that has its arguments as columns; by default its plugin's main one."""

    def chart(self, rows: list[Row]) -> alt.TopLevelMixin:
        chart: alt.TopLevelMixin = self.draw(rows).configure(**STYLE)
        return chart

    def specification(self, rows: list[Row]) -> dict[str, Any]:
        """Unvalidated, since that walks every row of data. The tests validate each figure."""
        with debug_mode(False):
            return self.chart(rows).to_dict(validate=False)


def drawn_from(query: str, **options: Any) -> Callable[[Callable[[list[Row]], Any]], Figure]:
    return partial(Figure, query, **options)


def panels(chart: Any, rows: list[Row], width: int = 210, height: int = 160) -> Any:
    """The chart once for each `panel` of the rows."""
    # Users' names stay data: panels are ordered by a number, never by an expression of names.
    places = {panel: place for place, panel in enumerate(dict.fromkeys(r["panel"] for r in rows))}
    data = {"values": [row | {"place": places[row["panel"]]} for row in rows]}
    header = alt.Header(labelExpr="split(datum.value, '\\n')")
    facet = alt.Facet(
        "panel:N", title=None, header=header, sort=alt.EncodingSortField("place", op="min")
    )
    columns = max(1, min(len(places), _WIDTH // (width + 60)))
    return chart.properties(width=width, height=height).facet(facet, data=data, columns=columns)


def equal_axes(chart: Any) -> Any:
    """Gives `x` and `y` one scale in a square panel, by two points that are not seen."""
    ends: dict[str, Any] = {
        f"{end}_{axis}": f"{end}({axis})" for axis in "xy" for end in ("min", "max")
    }
    reach = "max(datum.max_x - datum.min_x, datum.max_y - datum.min_y) * 0.6 * datum.side"
    corners = {axis: f"(datum.min_{axis} + datum.max_{axis}) / 2 + {reach}" for axis in "xy"}
    scale = alt.Scale(zero=False, nice=False)
    hidden = alt.Chart().transform_aggregate(**ends).transform_calculate(side="[-1, 1]")
    hidden = hidden.transform_flatten(["side"]).transform_calculate(**corners).mark_point(opacity=0)
    return alt.layer(chart, hidden.encode(x=alt.X("x:Q", scale=scale), y=alt.Y("y:Q", scale=scale)))

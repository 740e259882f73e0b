"""The figure of a similarity probe."""

from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import drawn_from
from studyc.reporting.theme import PAPER, sequential


@drawn_from("""
SELECT model, other_model, site_name(layer, site) AS place, site_name(other_layer, other_site) AS other_place, cka, low, high
FROM similarities WHERE probe = $probe AND task = $task AND prompt = $prompt AND read_at = $read_at
    AND model = $model AND other_model = $other_model AND cka IS NOT NULL
ORDER BY layer, site, other_layer, other_site""")
def similarity_by_layer(rows: list[Row]) -> Any:
    """The CKA of each site of `model` with each of `other_model`."""
    across, up = (list(dict.fromkeys(row[key] for row in rows)) for key in ("other_place", "place"))
    step = alt.Step(max(6, min(26, 480 // max(len(across), len(up)))))
    axis: Any = {"labelOverlap": True, "ticks": False}
    legend = alt.Legend(title="CKA", gradientLength=140, tickCount=3)
    figures = (alt.Tooltip(f"{name}:Q", format=".3f") for name in ("cka", "low", "high"))
    tiles = alt.Chart({"values": rows}).mark_rect(stroke=PAPER, strokeWidth=0.5)
    return tiles.encode(
        x=alt.X("other_place:N", title=rows[0]["other_model"], scale={"domain": across}, axis=axis),
        y=alt.Y("place:N", title=rows[0]["model"], scale={"domain": up[::-1]}, axis=axis),
        color=alt.Color("cka:Q", scale=sequential(domain=[0, 1], clamp=True), legend=legend),
        tooltip=["place:N", "other_place:N", *figures],
    ).properties(width=step, height=step)

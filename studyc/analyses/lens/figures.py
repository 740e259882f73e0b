"""The figure of a lens."""

from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import COLOURS, FLAT, drawn_from, panels


@drawn_from("""
SELECT concat(concat_ws(' · ', model, task, nullif(prompt, 'default'), nullif(read_at, 'last')), chr(10), measure) AS panel,
    layer, if(site = 'embeddings', 'residual', site) AS site, value, value_low, value_high
FROM lens WHERE probe = $probe AND value IS NOT NULL ORDER BY panel, layer""")
def lens_by_layer(rows: list[Row]) -> Any:
    """Each measure under the lens, by layer, with its 95% interval."""
    colour = alt.Color("site:N", scale=alt.Scale(range=COLOURS), legend=alt.Legend(orient="top"))
    base = alt.Chart().encode(x=alt.X("layer:O", axis=FLAT), color=colour)
    band = base.mark_area(opacity=0.2).encode(
        y=alt.Y("value_low:Q", title="value"), y2="value_high:Q"
    )
    line = base.mark_line(point=True).encode(
        y="value:Q", tooltip=["layer:O", "site:N", alt.Tooltip("value:Q", format=".3g")]
    )
    return panels(band + line, rows, 320, 190).resolve_scale(x="independent", y="independent")

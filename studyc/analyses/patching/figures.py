"""Heat maps of an intervention's effects."""

from functools import partial
from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import FLAT, drawn_from, panels

_drawn_from = partial(drawn_from, choices="ranked_effects")

# A map shows fractions only if every one of its effects has one.
_SHOWN = """
WITH shown AS (
    SELECT *, bool_and(fraction IS NOT NULL) OVER () AS is_fraction,
        try_cast(split_part(site, ':', 2) AS INTEGER) AS head
    FROM ranked_effects
    WHERE intervention = $intervention AND subject = $subject AND measure = $measure
        AND effect IS NOT NULL AND layer IS NOT NULL
)
SELECT if(is_fraction, 'fraction', 'effect') AS quantity, if(is_fraction, fraction, effect) AS shade,
    layer, effect, effect_low, effect_high, significant,"""


@_drawn_from(f"""{_SHOWN}
    if(site = 'embeddings', 'residual', site) AS panel,
    concat(position, '  ' || replace(token, chr(10), '↵')) AS "column"
FROM shown WHERE head IS NULL ORDER BY position_order, layer""")
def effects_by_position(rows: list[Row]) -> Any:
    """The effect of each site that is no head, by layer and position. A dot marks a significant one."""
    columns = list(dict.fromkeys(row["column"] for row in rows))
    x = alt.X("column:N", title=None, scale=alt.Scale(domain=columns), axis={"labelAngle": -55})
    return _heat_map(rows, x, len(columns))


@_drawn_from(f"""{_SHOWN}
    concat(split_part(site, ':', 1), ' at ', position) AS panel, head AS "column"
FROM shown WHERE head IS NOT NULL ORDER BY position_order, site, layer""")
def effects_by_head(rows: list[Row]) -> Any:
    """The effect of each head's output, query, key or value, by layer and head."""
    return _heat_map(
        rows, alt.X("column:O", title="head", axis=FLAT), len({r["column"] for r in rows})
    )


def _heat_map(rows: list[Row], x: Any, n_columns: int) -> Any:
    reach = max(abs(row["shade"]) for row in rows) or 1
    scale = alt.Scale(scheme="blueorange", domain=[-reach, reach], domainMid=0, interpolate="lab")
    numbers = [
        alt.Tooltip(f"{name}:Q", format=".3g") for name in ("effect", "effect_low", "effect_high")
    ]
    base = alt.Chart().encode(
        x=x,
        y=alt.Y("layer:O", sort="descending"),
        tooltip=["layer:O", "column:N", *numbers, "significant:N"],
    )
    tiles = base.mark_rect().encode(
        color=alt.Color("shade:Q", title=rows[0]["quantity"], scale=scale)
    )
    dots = base.transform_filter("datum.significant").mark_circle(
        size=14, opacity=1, color="black", stroke="white", strokeWidth=0.6
    )
    n_layers = len({row["layer"] for row in rows})
    return panels(tiles + dots, rows, min(1000, max(60, 20 * n_columns)), min(600, 20 * n_layers))

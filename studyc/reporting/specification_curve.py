"""A finding's estimate in every variant (Simonsohn, Simmons and Nelson 2020)."""

from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import drawn_from, ticks, zero_line
from studyc.reporting.phrases import is_share, measure_name
from studyc.reporting.theme import COLOURS, INK, SOFT

_OUTCOMES = {
    "as written": INK,
    "found": COLOURS[0],
    "not found": COLOURS[1],
    "untrained twin": SOFT,
}


@drawn_from(
    """
WITH written AS (FROM findings WHERE finding = $finding AND estimate IS NOT NULL)
FROM (
    SELECT 'as written' AS name, ['as written'] AS choices, 'as written' AS outcome, claim, measure, verdict, estimate, low, high FROM written
    UNION ALL
    SELECT name, choices, CASE WHEN is_control THEN 'untrained twin' WHEN agrees = (written.verdict = 'yes') THEN 'found' ELSE 'not found' END,
        claim, r.measure, r.verdict, r.estimate, r.low, r.high
    FROM robustness r JOIN variants USING (variant) JOIN written USING (finding, measure)
    WHERE agrees IS NOT NULL AND r.estimate IS NOT NULL
) QUALIFY count(*) OVER () > 1 ORDER BY estimate, name""",
    choices="robustness",
)
def specification_curve(rows: list[Row]) -> Any:
    """A finding's estimate in each variant that has the same measure, above the choices made."""
    rows = [row | {"order": order} for order, row in enumerate(rows)]
    chosen = [row | {"choice": choice} for row in rows for choice in row["choices"]]
    present = [name for name in _OUTCOMES if any(row["outcome"] == name for row in rows)]
    colours = alt.Scale(domain=present, range=[_OUTCOMES[name] for name in present])
    tooltip: list[Any] = ["name:N", "verdict:N", alt.Tooltip("estimate:Q", format=".3~r")]
    shared: Any = {
        "x": alt.X("order:O", axis=None),
        "color": alt.Color("outcome:N", title=None, scale=colours),
        "tooltip": tooltip,
    }
    measure = rows[0]["measure"]
    title = "change in " * (rows[0]["claim"] == "effect") + measure_name(measure)
    y = alt.Y("estimate:Q", title=title, axis=ticks(5, in_percent=is_share(measure)))
    base = alt.Chart().encode(**shared)
    intervals = base.mark_rule(strokeWidth=1.5).encode(y="low:Q", y2="high:Q")
    points = base.mark_circle(size=60, opacity=1).encode(y=y)
    width = max(240, min(640, 28 * len(rows)))
    curve = alt.layer(zero_line("y"), intervals, points, data={"values": rows})
    choices = alt.Chart({"values": chosen}).mark_circle(size=45, opacity=1)
    by_choice = alt.Y(
        "choice:N", title=None, axis={"grid": True, "ticks": False, "labelLimit": 320}
    )
    return alt.vconcat(
        curve.properties(width=width, height=170),
        choices.encode(y=by_choice, **shared).properties(width=width, height=alt.Step(16)),
        spacing=6,
    )

"""The report's figures. Each is drawn from a query, for one model and task."""

from collections.abc import Callable
from typing import Any

import altair as alt

from studyc.results.database import Results

Figure = Callable[[Results, str, str], alt.TopLevelMixin | None]

_PANEL = {"width": 190, "height": 150}
_COLUMNS = 4
_BASES = alt.Scale(domain=["probe", "manifold"], range=["#0072b2", "#d55e00"])

# Prompts, positions and probes are named only where the study has several.
_SERIES = """concat_ws(' · ', concept,
    CASE WHEN (SELECT count(DISTINCT prompt) > 1 FROM cells) THEN prompt END,
    CASE WHEN (SELECT count(DISTINCT read_at) > 1 FROM cells) THEN read_at END,
    CASE WHEN (SELECT count(DISTINCT probe) > 1 FROM cells) THEN probe END)"""

_CENTROIDS = f"""
WITH best AS (
    SELECT cell, n_values, shape, min(cell) OVER (PARTITION BY {_SERIES}) AS place,
        concat({_SERIES}, chr(10), 'layer ', layer, ', ', setting, ': ',
            coalesce(shape || ', Tier ' || tier, 'no shape')) AS panel
    FROM verdicts
    WHERE decodable AND model = $1 AND task = $2
    QUALIFY row_number() OVER (
        PARTITION BY {_SERIES}
        ORDER BY passes_all_four IS TRUE DESC, tier, setting = 'raw' DESC, evidence_gap DESC, cell
    ) = 1
), points AS (
    SELECT cell, 'centroid' AS mark, step, value, x, y FROM centroids
    UNION ALL
    SELECT cell, 'curve', step, NULL, x, y FROM curves
)
SELECT panel, place, mark, value, round(step / (n_values - 1), 4) AS along,
    printf('%.4g', x)::DOUBLE AS x, printf('%.4g', coalesce(y, 0))::DOUBLE AS y,
    CASE WHEN n_values <= 20 THEN value END AS label
FROM best JOIN points USING (cell)
WHERE mark = 'centroid' OR shape IS NOT NULL
ORDER BY place, mark, step"""

_ABLATION = f"""
SELECT {_SERIES} AS panel, min(cell) AS place, layer, basis,
    avg(accuracy_change) AS change, count(*) AS cells
FROM effects
WHERE intervention = 'ablation' AND model = $1 AND task = $2
GROUP BY ALL ORDER BY place"""


def centroids(results: Results, model: str, task: str) -> alt.TopLevelMixin | None:
    """Each concept's centroids and fitted shape, in its best-supported cell."""
    rows = results.query(_CENTROIDS, model, task).records()
    axis = alt.Axis(tickCount=3, grid=False)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title="direction 1", axis=axis, scale=alt.Scale(padding=12, nice=False)),
        y=alt.Y("y:Q", title="direction 2", axis=axis, scale=alt.Scale(padding=12, nice=False)),
    )
    curve = base.transform_filter(alt.datum.mark == "curve").mark_line(color="#999", strokeWidth=1)
    points = base.transform_filter(alt.datum.mark == "centroid")
    legend = alt.Legend(orient="top", values=[0, 1], labelExpr="datum.value ? 'last' : 'first'")
    dots = points.mark_circle(size=40, opacity=1).encode(
        color=alt.Color("along:Q", title="value", scale=alt.Scale(scheme="viridis"), legend=legend),
        tooltip="value:N",
    )
    labels = points.transform_filter("isValid(datum.label)").mark_text(dy=-8, fontSize=9)
    layers = alt.layer(curve.encode(order="along:Q"), dots, labels.encode(text="label:N"))
    chart = _panels(layers, rows)
    return chart.resolve_scale(x="independent", y="independent") if rows else None


def ablation(results: Results, model: str, task: str) -> alt.TopLevelMixin | None:
    """The change in accuracy under ablation, by layer, for each concept."""
    rows = results.query(_ABLATION, model, task).records()
    return _panels(_by_layer(alt.Chart()), rows).resolve_axis(x="independent") if rows else None


def _by_layer(chart: alt.Chart) -> Any:
    return chart.mark_line(point=True).encode(
        x=alt.X("layer:O", axis=alt.Axis(labelAngle=0)),
        y=alt.Y("change:Q", title="accuracy change, points"),
        color=alt.Color("basis:N", scale=_BASES, legend=alt.Legend(orient="top")),
        tooltip=["layer:O", "basis:N", alt.Tooltip("change:Q", format=".1f"), "cells:Q"],
    )


def _panels(chart: Any, rows: list[dict[str, Any]]) -> Any:
    header = alt.Header(labelExpr="split(datum.value, '\\n')", labelFontSize=12, labelLimit=220)
    order = list(dict.fromkeys(row["panel"] for row in rows))
    facet = alt.Facet("panel:N", title=None, header=header, sort=order)
    return chart.properties(**_PANEL).facet(facet, data={"values": rows}, columns=_COLUMNS)


FIGURES: dict[str, Figure] = {"centroids": centroids, "ablation": ablation}

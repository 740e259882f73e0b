"""The figures of centroid probes. Each is drawn from a query, and is None when that has no rows."""

from typing import Any

import altair as alt

from studyc.reporting.panels import COLOURS, Figure, panels
from studyc.results.database import Results, Row

_BASES = alt.Scale(domain=["probe", "manifold"], range=COLOURS[:2])

# Prompts, positions and probes are named only where the study has several.
_SERIES = """concat_ws(' · ', concept,
    CASE WHEN (SELECT count(DISTINCT prompt) > 1 FROM verdicts) THEN prompt END,
    CASE WHEN (SELECT count(DISTINCT read_at) > 1 FROM verdicts) THEN read_at END,
    CASE WHEN (SELECT count(DISTINCT probe) > 1 FROM verdicts) THEN probe END)"""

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
SELECT panel, mark, value, round(step / (n_values - 1), 4) AS along,
    printf('%.4g', x)::DOUBLE AS x, printf('%.4g', coalesce(y, 0))::DOUBLE AS y,
    CASE WHEN n_values <= 20 THEN value END AS label
FROM best JOIN points USING (cell)
WHERE mark = 'centroid' OR shape IS NOT NULL
ORDER BY place, mark, step"""

_ABLATION = f"""
SELECT {_SERIES} AS panel, layer, basis,
    avg(accuracy_change) AS change, count(*) AS cells
FROM effects
WHERE intervention = 'ablation' AND model = $1 AND task = $2
GROUP BY ALL ORDER BY min(cell)"""

_BY_LAYER = """
SELECT concat_ws(' · ', model, task, nullif(prompt, 'default'), nullif(read_at, 'last')) AS panel,
    layer, replace(basis, 'change_', '') AS basis, change, n_cells AS cells
FROM (UNPIVOT by_layer ON change_probe, change_manifold INTO NAME basis VALUE change)
WHERE probe = $1 ORDER BY model, task, prompt, read_at, layer"""

_REMOVAL = """
WITH points AS (
    SELECT 'before removal' AS panel, 'curve' AS mark, step, x, y FROM curves WHERE cell = $1
    UNION ALL
    SELECT 'before removal', 'centroid', step, x, y FROM centroids WHERE cell = $1
    UNION ALL
    SELECT 'after removal', mark, step, x, y
    FROM centroids_after_removal, (VALUES ('centroid'), ('curve')) marks(mark) WHERE cell = $1
), labels AS (
    SELECT step, value, count(*) OVER () AS n_values FROM centroids WHERE cell = $1
)
SELECT panel, mark, value, points.step / max(n_values - 1) OVER () AS along, x, coalesce(y, 0) AS y,
    CASE WHEN labels.step % ceil(n_values / 12) = 0 THEN value END AS label
FROM points LEFT JOIN labels ON points.step = labels.step AND mark = 'centroid'
ORDER BY panel DESC, mark, along"""

# One linear image of each shape's features, for the values 0 to 29 and a period of 10.
_GALLERY = """
WITH features AS (
    SELECT i, v, v / 29 AS t, cos(pi() * v / 5) AS c, sin(pi() * v / 5) AS s,
        cos(2 * pi() * v / 5) AS c2, sin(2 * pi() * v / 5) AS s2
    FROM (SELECT i, i / 5 AS v FROM range(146) steps(i))
), points AS (
    SELECT 1 AS place, 'circle' AS panel, i, t, v, c AS x, s AS y FROM features
    UNION ALL SELECT 2, 'helix', i, t, v, c, 0.3 * s + 2 * t - 1 FROM features
    UNION ALL SELECT 3, 'ribbon', i, t, v, (0.3 + t) * c, 0.3 * (0.3 + t) * s + 2 * t - 1
        FROM features
    UNION ALL SELECT 4, 'torus (periods 10 and 5)', i, t, v, 0.6 * c + 0.7 * c2, 0.6 * s + 0.7 * s2
        FROM features
)
SELECT panel, mark, v::INTEGER::VARCHAR AS value, t AS along, x, y, NULL AS label
FROM points, (VALUES ('centroid'), ('curve')) marks(mark)
WHERE mark = 'curve' OR i % 5 = 0
ORDER BY place, mark, i"""


def centroids(results: Results, model: str, task: str) -> alt.TopLevelMixin | None:
    """Each concept's centroids and fitted shape, in its best-supported cell."""
    rows = results.query(_CENTROIDS, model, task).records()
    chart = panels(_points_and_curve(), rows)
    return chart.resolve_scale(x="independent", y="independent") if rows else None


def removal(results: Results, cell: int) -> alt.TopLevelMixin | None:
    """One cell's centroids before and after its related concepts are removed, on one scale."""
    rows = results.query(_REMOVAL, cell).records()
    return panels(_points_and_curve(), rows, width=380, height=300) if rows else None


def gallery(results: Results) -> Any:
    """What the periodic shapes look like."""
    return panels(_points_and_curve(), results.query(_GALLERY).records(), width=170, height=170)


def ablation(results: Results, model: str, task: str) -> alt.TopLevelMixin | None:
    """The change in accuracy under ablation, by layer, for each concept."""
    return _change_by_layer(results.query(_ABLATION, model, task).records())


def mean_ablation(results: Results, probe: str) -> alt.TopLevelMixin | None:
    """The same over the core concepts, for each model and task."""
    return _change_by_layer(results.query(_BY_LAYER, probe).records())


def _points_and_curve() -> Any:
    axis, scale = alt.Axis(tickCount=3, grid=False), alt.Scale(padding=14, nice=False)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title="direction 1", axis=axis, scale=scale),
        y=alt.Y("y:Q", title="direction 2", axis=axis, scale=scale),
    )
    curve = base.transform_filter(alt.datum.mark == "curve").mark_line(color="#999", strokeWidth=1)
    points = base.transform_filter(alt.datum.mark == "centroid")
    legend = alt.Legend(orient="top", values=[0, 1], labelExpr="datum.value ? 'last' : 'first'")
    dots = points.mark_circle(size=40, opacity=1).encode(
        color=alt.Color("along:Q", title="value", scale=alt.Scale(scheme="viridis"), legend=legend),
        tooltip="value:N",
    )
    labels = points.transform_filter("isValid(datum.label)").mark_text(dy=-8, fontSize=9)
    return alt.layer(curve.encode(order="along:Q"), dots, labels.encode(text="label:N"))


def _change_by_layer(rows: list[Row]) -> alt.TopLevelMixin | None:
    lines = (
        alt.Chart()
        .mark_line(point=True)
        .encode(
            x=alt.X("layer:O", axis=alt.Axis(labelAngle=0)),
            y=alt.Y("change:Q", title="accuracy change, points"),
            color=alt.Color("basis:N", scale=_BASES, legend=alt.Legend(orient="top")),
            tooltip=["layer:O", "basis:N", alt.Tooltip("change:Q", format=".1f"), "cells:Q"],
        )
    )
    return panels(lines, rows).resolve_axis(x="independent") if rows else None


FIGURES: tuple[Figure, ...] = (centroids, removal, gallery, ablation, mean_ablation)

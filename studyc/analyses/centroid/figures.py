"""The figures that sum up a centroid probe's cells."""

from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import COLOURS, FLAT, drawn_from, panels

BASES = alt.Scale(domain=["probe", "manifold"], range=COLOURS[:2])
_CLAIMS = ["decodability", "shape", "ownership", "causal_use"]
_OUTCOMES = {"passes": COLOURS[0], "partly": "#9fd3f2", "fails": "#f2b866", "no verdict": "#f1f1f1"}

# Prompts, positions, sites and probes are named only where the study has several.
_SERIES = """concat_ws(' · ', concept,
    CASE WHEN (SELECT count(DISTINCT prompt) > 1 FROM verdicts) THEN prompt END,
    CASE WHEN (SELECT count(DISTINCT read_at) > 1 FROM verdicts) THEN read_at END,
    nullif(site, 'residual'),
    CASE WHEN (SELECT count(DISTINCT probe) > 1 FROM verdicts) THEN probe END)"""
# Both components share one scale, so that a circle is drawn as one. Labels keep their distance.
PLANE = """ranges AS (
    SELECT cell, (min(x) + max(x)) / 2 AS x0, (min(y) + max(y)) / 2 AS y0, count(*) AS n,
        greatest(max(x) - min(x), max(y) - min(y)) / 2 AS radius
    FROM strict_centroids GROUP BY cell
), scaled AS (
    SELECT cell, value, n, row_number() OVER (PARTITION BY cell ORDER BY position) - 1 AS step,
        round((x - x0) / radius, 4) AS x, round((y - y0) / radius, 4) AS y
    FROM strict_centroids JOIN ranges USING (cell)
), named AS (FROM scaled WHERE step % ceil(n / 12) = 0), crowded AS (
    SELECT DISTINCT a.cell, a.step FROM named a JOIN named b ON a.cell = b.cell AND a.step < b.step
        AND abs(a.x - b.x) < 0.03 * (len(a.value) + len(b.value)) AND abs(a.y - b.y) < 0.1
), plane AS (
    SELECT cell, scaled.value, round(step / (scaled.n - 1), 4) AS along, scaled.x, scaled.y,
        clear.value AS label
    FROM scaled LEFT JOIN (FROM named ANTI JOIN crowded USING (cell, step)) clear USING (cell, step)
)"""


@drawn_from(
    """
SELECT cell, concept, layer, claim, verdict, outcome FROM claims
WHERE probe = $probe AND model = $model AND task = $task AND prompt = $prompt
    AND read_at = $read_at AND site = $site AND setting = $setting AND rule = $rule
ORDER BY cell, rule, claim""",
    defaults={"rule": "published"},
)
def claims(rows: list[Row]) -> Any:
    """The map: a tile for each claim, by concept and layer."""
    chosen = alt.param("chosen", value=0)  # the page sets it, to outline a cell
    top = alt.Axis(orient="top", labelAngle=0, ticks=False, domain=False, labelPadding=4)
    base = alt.Chart().encode(
        x=alt.X("layer:O", axis=top, scale=alt.Scale(paddingInner=0.12, paddingOuter=0)),
        xOffset=alt.XOffset("claim:N", scale=alt.Scale(domain=_CLAIMS, paddingInner=0.08)),
        y=alt.Y("concept:N", title=None, sort=None, scale=alt.Scale(paddingInner=0.18)).axis(
            ticks=False, domain=False, labelPadding=6, labelFontSize=12, maxExtent=2000
        ),
        tooltip=["concept:N", "layer:O", "claim:N", "verdict:N"],
    )
    colours = alt.Scale(domain=list(_OUTCOMES), range=list(_OUTCOMES.values()))
    legend = alt.Legend(orient="top", title=None, symbolStrokeWidth=0)
    tiles = base.mark_rect(strokeWidth=2, cursor="pointer").encode(
        fill=alt.Fill("outcome:N", scale=colours, legend=legend),
        stroke=alt.when(alt.datum.cell == chosen)
        .then(alt.value("black"))
        .otherwise(alt.value("transparent")),
    )
    ink = alt.expr(
        "datum.outcome == 'passes' ? 'white' : datum.outcome == 'no verdict' ? '#aaa' : '#222'"
    )
    letters = base.transform_calculate(letter="upper(datum.claim[0])").mark_text(
        fontSize=10, color=ink, cursor="pointer"
    )
    return (
        alt.layer(tiles, letters.encode(text="letter:N"), data={"values": rows})
        .properties(width={"step": 14, "for": "offset"}, height=alt.Step(21), view={"stroke": None})
        .add_params(chosen)
    )


@drawn_from("""
SELECT unnest([
    {panel: 'published rules', claim: 'decodable', passed: count_if(decodable IS TRUE), tested: count(*)},
    {panel: 'published rules', claim: 'a shape', passed: count(shape), tested: count(tier)},
    {panel: 'published rules', claim: 'Tier A', passed: count_if(tier = 'A'), tested: count(shape) FILTER (tier IS NOT NULL)},
    {panel: 'published rules', claim: 'owned', passed: count_if(ownership = 'owned'), tested: count(ownership)},
    {panel: 'published rules', claim: 'causally active', passed: count_if(causally_active), tested: count(causally_active)},
    {panel: 'published rules', claim: 'all four', passed: count_if(passes_all_four), tested: count(passes_all_four)},
    {panel: 'strict rules', claim: 'decodable', passed: count_if(strict_decodable), tested: count(strict_decodable)},
    {panel: 'strict rules', claim: 'a shape', passed: count_if(strict_shape NOT IN ('smooth', 'unordered')), tested: count(strict_shape)},
    {panel: 'strict rules', claim: 'owned', passed: count_if(strict_ownership = 'owned'), tested: count(nullif(strict_ownership, 'undetermined'))},
    {panel: 'strict rules', claim: 'causally active', passed: count_if(strict_causally_active), tested: count(strict_causally_active)}
], recursive := true)
FROM verdicts WHERE probe = $probe""")
def funnel(rows: list[Row]) -> Any:
    """How many cells pass each claim, of those that get a verdict on it."""
    rows = [
        row | {"label": "{passed:,} of {tested:,}".format_map(row)} for row in rows if row["tested"]
    ]
    stages = list(dict.fromkeys(row["claim"] for row in rows))
    base = alt.Chart().encode(
        y=alt.Y("claim:N", title=None, scale=alt.Scale(domain=stages), axis={"ticks": False})
    )
    tested = base.encode(x=alt.X("tested:Q", title="cells", axis={"tickMinStep": 1, "grid": False}))
    layers = alt.layer(
        tested.mark_bar(color="#ddd"),
        base.mark_bar(color=COLOURS[0]).encode(x="passed:Q"),
        tested.mark_text(align="left", dx=5).encode(text="label:N"),
    )
    return panels(layers.properties(view={"stroke": None}), rows, 340, 24 * len(stages))


@drawn_from(f"""
WITH best AS (
    SELECT cell, n_values, shape, min(cell) OVER (PARTITION BY {_SERIES}) AS place,
        concat({_SERIES}, ', layer ', layer, ', ' || nullif(setting, 'raw'), chr(10),
            coalesce(shape || ', Tier ' || tier, 'no shape'), '; strictly ' || strict_shape) AS panel
    FROM verdicts
    WHERE decodable AND model = $model AND task = $task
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
ORDER BY place, mark, step""")
def centroids(rows: list[Row]) -> Any:
    """Each concept's centroids and fitted shape, in its best-supported cell."""
    return panels(points_and_curve(), rows).resolve_scale(x="independent", y="independent")


@drawn_from(f"""
WITH best AS (
    SELECT cell, strict_shape, min(cell) OVER (PARTITION BY task, {_SERIES}) AS place,
        concat(CASE WHEN count(DISTINCT task) OVER (PARTITION BY concept) > 1 THEN task || ' · ' END,
            {_SERIES}, ', layer ', layer, ', ' || nullif(setting, 'raw'), chr(10),
            strict_shape, printf('; closing gap %.1f', closing_gap)) AS panel
    FROM verdicts JOIN (SELECT cell, variance_share, closing_gap FROM strict_order) USING (cell)
    WHERE model = $model
    QUALIFY row_number() OVER (
        PARTITION BY task, {_SERIES}
        ORDER BY setting = 'raw' DESC, strict_shape IN ('smooth', 'unordered'), variance_share DESC, cell
    ) = 1
), {PLANE}
SELECT panel, value, along, x, y, label FROM best JOIN plane USING (cell) ORDER BY place, along""")
def strict_shapes(rows: list[Row]) -> Any:
    """Each ordered concept's centroids, in the cell where they follow their order best."""
    return panels(path_in_plane(), rows, 240, 240).resolve_axis(x="independent", y="independent")


@drawn_from("""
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
ORDER BY place, mark, i""")
def gallery(rows: list[Row]) -> Any:
    """One linear image of each periodic shape, for the values 0 to 29 and a period of 10."""
    return panels(points_and_curve(), rows, width=170, height=170)


@drawn_from(f"""
SELECT {_SERIES} AS panel, layer, basis, avg(accuracy_change) AS change, count(*) AS cells
FROM effects
WHERE intervention = 'ablation' AND model = $model AND task = $task
GROUP BY ALL ORDER BY min(cell), basis""")
def ablation(rows: list[Row]) -> Any:
    """The change in accuracy under ablation, by layer, for each concept."""
    lines = alt.Chart(mark=alt.MarkDef("line", point=True)).encode(
        x=alt.X("layer:O", axis=FLAT),
        y=alt.Y("change:Q", title="accuracy change, points"),
        color=alt.Color("basis:N", scale=BASES, legend=alt.Legend(orient="top")),
        tooltip=["layer:O", "basis:N", alt.Tooltip("change:Q", format=".1f"), "cells:Q"],
    )
    return panels(lines, rows).resolve_axis(x="independent")


@drawn_from("""
SELECT concat_ws(' · ', model, task, nullif(prompt, 'default'), nullif(read_at, 'last'),
        nullif(site, 'residual')) AS panel,
    layer, replace(basis, 'change_', '') AS basis, change, n_cells AS cells
FROM (UNPIVOT by_layer ON change_probe, change_manifold INTO NAME basis VALUE change)
WHERE probe = $probe ORDER BY model, task, prompt, read_at, site, layer, basis""")
def mean_ablation(rows: list[Row]) -> Any:
    """The mean change under ablation over the core concepts, for each model and task."""
    return ablation.draw(rows)


def path_in_plane() -> Any:
    """For the rows of `PLANE`. The line joins the values in their order, and is not fitted."""
    axis = alt.Axis(ticks=False, labels=False, grid=False)
    scale = alt.Scale(domain=[-1.3, 1.3], nice=False)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title="component 1", axis=axis, scale=scale),
        y=alt.Y("y:Q", title="component 2", axis=axis, scale=scale),
    )
    return _labelled(base, base)


def points_and_curve() -> Any:
    axis, scale = alt.Axis(tickCount=3, grid=False), alt.Scale(padding=26, nice=False)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title="direction 1", axis=axis, scale=scale),
        y=alt.Y("y:Q", title="direction 2", axis=axis, scale=scale),
    )
    curve = base.transform_filter(alt.datum.mark == "curve")
    return _labelled(base.transform_filter(alt.datum.mark == "centroid"), curve)


def _labelled(points: Any, curve: Any) -> Any:
    legend = alt.Legend(
        orient="top",
        values=[0, 1],
        labelExpr="datum.value ? 'last' : 'first'",
        gradientLength=110,
        gradientThickness=8,
        titleOrient="left",
    )
    shades = alt.Scale(scheme="viridis", domain=[0, 1])
    dots = points.mark_circle(size=45, opacity=1).encode(
        color=alt.Color("along:Q", title="value", scale=shades, legend=legend), tooltip="value:N"
    )
    labels = points.transform_filter("isValid(datum.label)").mark_text(dy=-9, fontSize=10)
    line = curve.mark_line(color="#999", strokeWidth=1).encode(order="along:Q")
    return alt.layer(line, dots, labels.encode(text="label:N"))

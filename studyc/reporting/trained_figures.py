"""The figures of linear and tensor-product probes. Each is None when its query has no rows.

A `subject` is a concept at one place of one model, as `trained_summary` names it.
"""

from typing import Any

import altair as alt

from studyc.reporting.panels import COLOURS, Figure, panels
from studyc.results.database import Results, Row

_ACCURACY = alt.Axis(format=".0%")
_FLAT = alt.Axis(labelAngle=0)
_SIGNED = alt.Scale(scheme="blueorange", domainMid=0)
_RELATIONS = ["adjacent", "row", "column", "diagonal", "unrelated"]

_BY_LAYER = """
SELECT subject AS panel, layer, concat_ws(' ', probe, widths) AS probe,
    coalesce(accuracy, r2) AS score
FROM trained_summary
WHERE model = $1 AND task = $2 AND score IS NOT NULL
QUALIFY bool_or(featured) OVER (PARTITION BY subject, trained_summary.probe, widths)
ORDER BY trained_probe"""

_BY_WIDTH = """
SELECT 'layer ' || layer AS panel, role_dim, filler_dim, accuracy
FROM trained_summary
WHERE subject = $1 AND probe = $2 AND role_dim IS NOT NULL AND accuracy IS NOT NULL
QUALIFY count(*) OVER (PARTITION BY layer) > 1 ORDER BY trained_probe"""

_BY_ROW_AND_COLUMN = """
SELECT concat('layer ', layer, ', filler width ', filler_dim) AS panel,
    row_dim, column_dim, accuracy
FROM trained_summary
WHERE subject = $1 AND probe = $2 AND row_dim IS NOT NULL AND accuracy IS NOT NULL
QUALIFY count(*) OVER (PARTITION BY layer) > 1 ORDER BY trained_probe"""

_BY_PARAMETERS = """
WITH cut AS (FROM trained_summary WHERE trained_probe = $1)
SELECT 'truncated SVD' AS method, 'rank ' || rank AS size, t.n_parameters, t.accuracy
FROM truncations t JOIN cut USING (trained_probe) WHERE test_task = cut.task
UNION ALL
SELECT DISTINCT 'bilinear, filler width ' || s.filler_dim, s.widths, s.n_parameters, s.accuracy
FROM trained_summary s JOIN cut USING (subject, layer)
WHERE s.role_dim IS NOT NULL AND s.accuracy IS NOT NULL
ORDER BY n_parameters"""

_FEATURED = """
SELECT concat(subject, chr(10), probe, ' ', widths, ', layer ', layer) AS panel, trained_probe
FROM trained_summary WHERE featured"""

_GRAMS = """
WITH shown AS (
    SELECT s.trained_probe, s.widths FROM trained_summary s, trained_summary f
    WHERE f.trained_probe = $1 AND s.cell = f.cell AND s.filler_dim = f.filler_dim
        AND (s.trained_probe = $1 OR s.row_dim = s.column_dim)
)
SELECT concat(embedding, 's at ', widths) AS panel, {columns}
FROM {table} JOIN shown USING (trained_probe)
WHERE embedding <> 'filler' ORDER BY trained_probe DESC, embedding DESC"""

_EDITS = """
SELECT concat(model, ' · ', task, ' · ', concept, ' at ', read_at, chr(10),
        concat_ws(' ', probe, widths_of(role_dim, row_dim, column_dim, filler_dim))) AS panel,
    roles_changed, directions, coalesce(scaling, 'fixed') AS scaling, mean_errors
FROM interventions WHERE intervention = $1 AND mean_errors IS NOT NULL"""


def accuracy_by_layer(results: Results, model: str, task: str) -> Any:
    """Each probe at the best point of its sweep."""
    lines = _lines().encode(
        x=alt.X("layer:O", axis=_FLAT),
        y=alt.Y("score:Q", title="accuracy or R²", scale=alt.Scale(zero=False)),
        color=_colour("probe:N"),
        tooltip=["probe:N", "layer:O", alt.Tooltip("score:Q", format=".4f")],
    )
    return _drawn(lines, results.query(_BY_LAYER, model, task).records(), width=250)


def accuracy_by_width(results: Results, subject: str, probe: str) -> Any:
    lines = _lines().encode(
        x=alt.X("role_dim:Q", title="role width", axis=alt.Axis(tickMinStep=1)),
        y=alt.Y("accuracy:Q", axis=_ACCURACY, scale=alt.Scale(zero=False)),
        color=_colour("filler_dim:N", "filler width"),
        tooltip=["role_dim:Q", "filler_dim:Q", alt.Tooltip("accuracy:Q", format=".2%")],
    )
    return _drawn(lines, results.query(_BY_WIDTH, subject, probe).records())


def accuracy_by_row_and_column(results: Results, subject: str, probe: str) -> Any:
    legend = alt.Legend(format=".0%")
    colour = alt.Color("accuracy:Q", scale=alt.Scale(scheme="viridis"), legend=legend)
    tiles = _tiles("column_dim", "row_dim", colour, ("column width", "row width"))
    return _drawn(tiles, results.query(_BY_ROW_AND_COLUMN, subject, probe).records(), width=160)


def accuracy_by_parameters(results: Results, linear: int) -> Any:
    """A linear probe cut to lower ranks, beside the bilinear probes of its layer."""
    lines = _lines().encode(
        x=alt.X("n_parameters:Q", title="parameters"),
        y=alt.Y("accuracy:Q", axis=_ACCURACY, scale=alt.Scale(zero=False)),
        color=_colour("method:N"),
        tooltip=["size:N", "n_parameters:Q", alt.Tooltip("accuracy:Q", format=".2%")],
    )
    rows = [row | {"panel": ""} for row in results.query(_BY_PARAMETERS, linear).records()]
    return _drawn(lines, rows, width=460, height=220)


def effective_cosines(results: Results, trained: int) -> Any:
    query = """SELECT filler AS panel, role, role_row, role_column, cosine
        FROM effective_cosines WHERE trained_probe = ?"""
    colour = alt.Color("cosine:Q", scale=alt.Scale(scheme="viridis"))
    tiles = _tiles("role_column", "role_row", colour, ("column", "row"))
    rows = results.query(query, trained).records()
    height = 20 * (1 + max((row["role_row"] for row in rows), default=0))
    return _drawn(tiles, rows, width=160, height=height)


def neighbours(results: Results) -> Any:
    query = f"""SELECT replace(panel, chr(10), ': ') AS probe, relation, share, '' AS panel
        FROM ({_FEATURED}) JOIN neighbours USING (trained_probe) ORDER BY trained_probe"""
    rows = results.query(query).records()
    colours = alt.Scale(domain=_RELATIONS, range=[*COLOURS[:4], "#ccc"])
    bars = alt.Chart().mark_bar()
    bars = bars.encode(
        x=alt.X(
            "share:Q", title="of the nearest roles", axis=_ACCURACY, scale=alt.Scale(domain=[0, 1])
        ),
        y=alt.Y("probe:N", title=None, sort=None, axis=alt.Axis(labelLimit=520)),
        color=alt.Color("relation:N", scale=colours, legend=alt.Legend(orient="top")),
        order="order:Q",
        tooltip=["relation:N", alt.Tooltip("share:Q", format=".1%")],
    )
    ordered = [row | {"order": _RELATIONS.index(row["relation"])} for row in rows]
    return _drawn(bars, ordered, width=420, height=22 * len(rows) // len(_RELATIONS))


def gap_similarities(results: Results) -> Any:
    query = f"""SELECT panel, row_gap, column_gap, cosine
        FROM ({_FEATURED}) JOIN gap_similarities USING (trained_probe) ORDER BY trained_probe"""
    colour = alt.Color("cosine:Q", scale=_SIGNED)
    tiles = _tiles("column_gap", "row_gap", colour, ("columns apart", "rows apart"))
    return _drawn(tiles, results.query(query).records(), width=200, height=200)


def grams(results: Results, trained: int) -> Any:
    query = _GRAMS.format(table="grams", columns="first, second, cosine")
    colour = alt.Color("cosine:Q", scale=alt.Scale(scheme="blueorange", domain=[-1, 1]))
    tiles = _tiles("second", "first", colour, (None, None))
    return _drawn(tiles, results.query(query, trained).records(), width=160)


def singular_values(results: Results, trained: int) -> Any:
    query = _GRAMS.format(table="singular_values", columns="direction, of_unit_rows")
    lines = _lines().encode(
        x=alt.X("direction:Q", axis=alt.Axis(tickMinStep=1), scale=alt.Scale(zero=False)),
        y=alt.Y("of_unit_rows:Q", title="singular value"),
    )
    return _drawn(lines, results.query(query, trained).records(), width=160, height=100)


def embeddings(results: Results, trained: int) -> Any:
    """The Isomap of roles from two sides, and the principal components of fillers."""
    query = """
    SELECT 'roles: Isomap 1 and 2' AS panel, role AS label, role_row, x, coalesce(y, 0) AS y
    FROM role_maps WHERE trained_probe = $1
    UNION ALL SELECT 'roles: Isomap 1 and 3', role, role_row, x, z
    FROM role_maps WHERE trained_probe = $1 AND z IS NOT NULL
    UNION ALL SELECT 'fillers: components 1 and 2', filler, NULL, x, coalesce(y, 0)
    FROM filler_maps WHERE trained_probe = $1"""
    rows_of_grid = alt.Color("role_row:O", title="row", scale=alt.Scale(scheme="viridis"))
    colour = alt.when("isValid(datum.role_row)").then(rows_of_grid).otherwise(alt.value("#555"))
    chart = _drawn(_labelled_points(colour), results.query(query, trained).records(), 310, 270)
    return chart and chart.resolve_scale(x="independent", y="independent")


def binding(results: Results, trained: int) -> Any:
    """What each role unbinds from one example's binding matrix, beside that example."""
    query = """SELECT role AS label, role_row, role_column, value, x, coalesce(y, 0) AS y,
        CASE WHEN NOT correct THEN '×' ELSE '' END AS fault
    FROM bindings WHERE trained_probe = ? AND test_task = task"""
    if not (rows := results.query(query, trained).records()):
        return None
    colour = _colour("value:N", "true filler")
    height, width = (
        34 * (1 + max(row[key] for row in rows)) for key in ("role_row", "role_column")
    )
    tiles = _tiles("role_column", "role_row", colour, (None, None), axes=False)
    names = tiles.mark_text(fontSize=10).transform_calculate(shown="datum.label + datum.fault")
    board = tiles.mark_rect(stroke="white", opacity=0.6) + names.encode(
        text="shown:N", color=alt.value("black")
    )
    side = max(width, 60 * width // 34 if height < 200 else 0)
    return alt.hconcat(
        _labelled_points(colour).properties(width=400, height=272),
        board.properties(width=side, height=height),
        data={"values": rows},
    )


def edits(results: Results, intervention: str) -> Any:
    directions = alt.Scale(domain=["probe", "random", "none"], range=[*COLOURS[:2], "#888"])
    dashes = alt.Scale(domain=["fixed", "best"], range=[[1, 0], [4, 3]])
    shapes = alt.Scale(domain=["fixed", "best"], range=["circle", "triangle-down"])
    lines = (
        alt.Chart()
        .mark_line(point={"size": 60})
        .encode(
            x=alt.X("roles_changed:O", title="roles changed", axis=_FLAT),
            y=alt.Y("mean_errors:Q", title="mean errors"),
            color=alt.Color("directions:N", scale=directions, legend=alt.Legend(orient="top")),
            strokeDash=alt.StrokeDash("scaling:N", scale=dashes, legend=None),
            shape=alt.Shape("scaling:N", scale=shapes, legend=None),
            tooltip=["directions:N", "scaling:N", alt.Tooltip("mean_errors:Q", format=".3f")],
        )
    )
    return _drawn(lines, results.query(_EDITS, intervention).records(), width=230)


def _drawn(chart: Any, rows: list[Row], width: int = 210, height: int = 160) -> Any:
    return panels(chart, rows, width, height) if rows else None


def _lines() -> Any:
    return alt.Chart().mark_line(point=True)


def _colour(field: str, title: str | None = None) -> Any:
    legend = alt.Legend(orient="top", labelLimit=300)
    return alt.Color(field, title=title, scale=alt.Scale(range=COLOURS), legend=legend)


def _tiles(
    x: str, y: str, colour: Any, titles: tuple[str | None, str | None], *, axes: bool = True
) -> Any:
    axis = _FLAT if axes else None
    return (
        alt.Chart()
        .mark_rect()
        .encode(
            x=alt.X(f"{x}:O", title=titles[0], axis=axis),
            y=alt.Y(f"{y}:O", title=titles[1], axis=axis),
            color=colour,
            tooltip=colour.shorthand,
        )
    )


def _labelled_points(colour: Any) -> Any:
    axis, scale = alt.Axis(tickCount=3, grid=False), alt.Scale(padding=28, nice=False)
    base = alt.Chart().encode(
        x=alt.X("x:Q", title=None, axis=axis, scale=scale),
        y=alt.Y("y:Q", title=None, axis=axis, scale=scale),
    )
    labels = base.mark_text(dy=-9, fontSize=9).encode(text="label:N")
    return base.mark_circle(size=55, opacity=1).encode(color=colour, tooltip="label:N") + labels


FIGURES: tuple[Figure, ...] = (
    accuracy_by_layer,
    accuracy_by_width,
    accuracy_by_row_and_column,
    accuracy_by_parameters,
    effective_cosines,
    neighbours,
    gap_similarities,
    grams,
    singular_values,
    embeddings,
    binding,
    edits,
)

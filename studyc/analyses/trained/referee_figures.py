"""The figures that a referee asks for: scores with their bands and baselines, and the errors."""

from functools import partial
from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import COLOURS, drawn_from, panels

_drawn_from = partial(drawn_from, choices="trained_summary")


@_drawn_from("""
WITH shown AS (
    SELECT *, count(DISTINCT model) OVER same > 1 AND bool_and(depth IS NOT NULL) OVER same AS is_relative,
        concat_ws(' · ', model, probe, widths, nullif(nullif(site, 'residual'), 'embeddings'),
            CASE WHEN count(DISTINCT (prompt, read_at)) OVER same > 1 THEN prompt || ' ' || read_at END) AS series
    FROM refereed WHERE task = $task AND concept = $concept AND score IS NOT NULL AND site NOT LIKE '%:%'
    WINDOW same AS (PARTITION BY score_name)
    QUALIFY bool_or(featured) OVER (PARTITION BY subject, probe, widths) AND count(DISTINCT layer) OVER () > 1
)
SELECT score_name AS panel, if(is_relative, 'relative depth', 'layer') AS axis, if(is_relative, depth, layer) AS x,
    series, score, low, high, chance, control, lookup, featured
FROM shown ORDER BY trained_probe""")
def score_by_layer(rows: list[Row]) -> Any:
    """Each probe of a concept by layer, with its 95% band and baselines. Several models share one axis of relative depth."""
    whole = {"tickMinStep": 1} if rows[0]["axis"] == "layer" else {}
    colour = alt.Color(
        "series:N", title=None, scale={"range": COLOURS}, legend={"orient": "top", "columns": 2}
    )
    base = alt.Chart().encode(
        x=alt.X("x:Q", title=rows[0]["axis"], axis=whole, scale={"nice": False, "padding": 8}),
        color=colour,
    )
    band = base.mark_area(opacity=0.18).encode(
        y=alt.Y("low:Q", title="on test examples", scale={"zero": False}), y2="high:Q"
    )
    line = base.mark_line(point=True).encode(
        y="score:Q", tooltip=["series:N", alt.Tooltip("score:Q", format=".4f")]
    )
    best = base.transform_filter("datum.featured").mark_point(size=170).encode(y="score:Q")
    dashes = alt.Scale(domain=["chance", "control", "lookup"], range=[[1, 3], [6, 3], [8, 3, 1, 3]])
    baselines = (
        base.transform_fold(["chance", "control", "lookup"], as_=["baseline", "level"])
        .transform_filter("isValid(datum.level)")
        .mark_line(strokeWidth=1)
        .encode(y="level:Q", strokeDash=alt.StrokeDash("baseline:N", scale=dashes))
    )
    return panels(band + baselines + line + best, rows, 420, 260).resolve_scale(y="independent")


@_drawn_from("""
SELECT 'tested on ' || test_task AS panel, value, predicted, value_order, predicted_order, n_examples,
    n_examples / sum(n_examples) OVER (PARTITION BY test_task, value) AS share
FROM confusions WHERE trained_probe = $trained_probe
QUALIFY count(DISTINCT value) OVER () <= 40 ORDER BY test_task <> task, test_task""")
def confusion(rows: list[Row]) -> Any:
    """What each value is read as, for a concept with at most 40."""

    def ordered(name: str) -> Any:
        return alt.Scale(
            domain=list(
                dict.fromkeys(r[name] for r in sorted(rows, key=lambda r: r[f"{name}_order"]))
            )
        )

    values = ordered("value")
    read = alt.Scale(domain=list(dict.fromkeys([*values.domain, *ordered("predicted").domain])))
    base = alt.Chart().encode(
        x=alt.X("predicted:N", title="read as", scale=read),
        y=alt.Y("value:N", title="true value", scale=values),
    )
    tiles = base.mark_rect().encode(
        color=alt.Color("share:Q", scale={"scheme": "blues", "domain": [0, 1]})
    )
    ink = alt.when(alt.datum.share > 0.5).then(alt.value("white")).otherwise(alt.value("#222"))
    counts = base.mark_text(fontSize=9).encode(text="n_examples:Q", color=ink)
    side = max(90, 26 * len(read.domain))
    return panels(tiles + counts, rows, side, side)


@_drawn_from("""
WITH wide AS (
    SELECT test_task, example, arg_min(role, role_column) AS upwards, arg_max(role, role_column) AS across,
        arg_max(number, role_column) AS true_x, arg_min(number, role_column) AS true_y,
        arg_max(predicted_number, role_column) AS read_x, arg_min(predicted_number, role_column) AS read_y
    FROM predictions JOIN (SELECT trained_probe, test_task, role, role_column FROM role_scores) USING (trained_probe, test_task, role)
    WHERE trained_probe = $trained_probe AND number IS NOT NULL GROUP BY test_task, example HAVING count(*) = 2
    QUALIFY row_number() OVER (PARTITION BY test_task ORDER BY md5(example::VARCHAR)) <= 2000
)
SELECT concat(kind, ', on ', test_task) AS panel, example, upwards, across, true_x AS shade,
    if(kind = 'true', true_x, read_x) AS x, if(kind = 'true', true_y, read_y) AS y
FROM wide, (VALUES ('true'), ('predicted')) kinds(kind) ORDER BY test_task, kind DESC, example""")
def vector_map(rows: list[Row]) -> Any:
    """A vector of two coordinates, true and as predicted, the first upwards. Needs `predictions: true`."""
    points = alt.Chart(mark=alt.MarkDef("circle", size=12, opacity=0.8)).encode(
        x=alt.X("x:Q", title=rows[0]["across"], scale={"zero": False}),
        y=alt.Y("y:Q", title=rows[0]["upwards"], scale={"zero": False}),
        color=alt.Color("shade:Q", title=f"true {rows[0]['across']}", scale={"scheme": "turbo"}),
        tooltip="example:Q",
    )
    return panels(points, rows, 440, 260)


@_drawn_from("""
WITH shown AS (FROM parses WHERE trained_probe = $trained_probe QUALIFY example = min(example) OVER ())
SELECT side, concat(side, first_word, ' ', second_word) AS edge, is_true AND is_predicted AS agrees, NULL AS word,
    first_word + (second_word - first_word) * (1 - cos(pi() * i / 16)) / 2 AS x,
    sign * (0.35 + sqrt(second_word - first_word) * sin(pi() * i / 16)) AS y
FROM shown, range(17) steps(i), (VALUES ('true', 1), ('predicted', -1)) sides(side, sign)
WHERE if(sign = 1, is_true, is_predicted)
UNION ALL SELECT DISTINCT NULL, NULL, NULL, unnest(words), generate_subscripts(words, 1), 0 FROM shown
ORDER BY edge, x""")
def parse(rows: list[Row]) -> Any:
    """One test sentence, with the treebank's edges above it and the distance probe's below."""
    base = alt.Chart().encode(
        x=alt.X("x:Q", axis=None, scale={"zero": False, "padding": 30, "nice": False}),
        y=alt.Y("y:Q", axis=None),
    )
    colours = alt.Scale(domain=[True, False], range=COLOURS[:2])
    arcs = (
        base.transform_filter("isValid(datum.edge)")
        .mark_line()
        .encode(detail="edge:N", color=alt.Color("agrees:N", title="in both", scale=colours))
    )
    words = (
        base.transform_filter("isValid(datum.word)").mark_text(fontSize=13).encode(text="word:N")
    )
    count = sum(row["word"] is not None for row in rows)
    return alt.layer(arcs, words, data={"values": rows}).properties(
        width=70 * max(count, 1), height=220, view={"stroke": None}
    )

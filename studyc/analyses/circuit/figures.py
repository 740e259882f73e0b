"""The figures of a circuit."""

from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import drawn_from, series, with_intervals
from studyc.reporting.theme import COLOURS, INK, PAPER, SOFT

from .methods.layout import placed

_OF_A_SEARCH = (
    "intervention = $intervention AND model = $model AND task = $task AND prompt = $prompt"
)
_INPUTS = {"q": "query", "k": "key", "v": "value", "": "MLP or logits"}
_NODE_WIDTH, _ROW_HEIGHT = 58, 40


@drawn_from(f"""
WITH own AS (FROM circuits JOIN circuit_searches USING (intervention, model, task, prompt) WHERE {_OF_A_SEARCH})
FROM (
    SELECT level, size, 'circuit' AS kind, faithfulness, low, high FROM own
    UNION ALL SELECT level, size, 'random circuits', random_faithfulness, random_low, random_high FROM own
    UNION ALL SELECT level, size, 'all but the circuit', complement_faithfulness, complement_low, complement_high FROM own
) WHERE faithfulness IS NOT NULL ORDER BY size, kind <> 'circuit', kind DESC""")
def faithfulness_by_size(rows: list[Row]) -> Any:
    """The faithfulness of circuits by their size, with 95% intervals."""
    sizes = sorted({row["size"] for row in rows})
    x = alt.X(
        "size:Q",
        title=f"{rows[0]['level']} chosen",
        scale=alt.Scale(type="log", nice=False, padding=20),
        axis=alt.Axis(values=sizes, format=",d", labelOverlap=True, grid=False),
    )
    tooltip: list[Any] = ["kind:N", "size:Q", alt.Tooltip("faithfulness:Q", format=".1%")]
    base = alt.Chart().encode(x=x, color=series(rows, "kind"), tooltip=tooltip)
    y = alt.Y("faithfulness:Q", title="faithfulness", axis={"format": "%", "tickCount": 6})
    model = alt.Chart().mark_rule(color=SOFT, strokeDash=[3, 3]).transform_aggregate(n="count()")
    curves = with_intervals(base, y, "low", "high", is_curve=len(sizes) > 2)
    layers = model.encode(y=alt.datum(1)), curves
    return alt.layer(*layers, data={"values": rows}).properties(width=420, height=230)


@drawn_from(
    f"""
SELECT source, target, score, selected FROM edges
WHERE {_OF_A_SEARCH} AND in_circuit AND target IS NOT NULL ORDER BY rank LIMIT least($edges, 200)""",
    defaults={"edges": 40},
)
def circuit_graph(rows: list[Row]) -> Any:
    """The largest `edges` of the reported circuit, from the input at the foot to the logits."""
    ends = [(row["source"], row["target"].partition("<")[0]) for row in rows]
    places = placed(ends)
    edges = [
        row
        | dict(zip(("x", "y", "x2", "y2"), (*places[source], *places[target]), strict=True))
        | {"into": _INPUTS[row["target"].partition("<")[2][:1]], "size": abs(row["score"])}
        | {"effect": "patching it " + ("lowers" if row["score"] < 0 else "raises") + " the measure"}
        for row, (source, target) in zip(rows, ends, strict=True)
    ]
    nodes = [{"node": name, "x": x, "y": y} for name, (x, y) in places.items()]
    width = max(x for x, _ in places.values()) + 0.6
    height = max(y for _, y in places.values()) + 0.5
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-0.6, width], nice=False))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[-0.5, height], nice=False))
    colours = alt.Scale(domain=list(_INPUTS.values()), range=[*COLOURS[:3], SOFT])
    effects: Any = list(dict.fromkeys(edge["effect"] for edge in edges))
    lines = (
        alt.Chart({"values": edges})
        .mark_rule(opacity=0.75)
        .encode(
            x=x,
            y=y,
            x2="x2:Q",
            y2="y2:Q",
            color=alt.Color("into:N", title="edge into", scale=colours),
            strokeWidth=alt.StrokeWidth(
                "size:Q", scale={"type": "sqrt", "range": [0.5, 6]}, legend=None
            ),
            strokeDash=alt.StrokeDash(
                "effect:N", title=None, sort=effects, legend={"direction": "vertical"}
            ),
            tooltip=[
                "source:N",
                "target:N",
                alt.Tooltip("score:Q", format=".3~r"),
                alt.Tooltip("selected:Q", format=".0%"),
            ],
        )
    )
    at_nodes = alt.Chart({"values": nodes}).encode(x=x, y=y)
    boxes = at_nodes.mark_rect(width=46, height=17, cornerRadius=4, fill=PAPER, stroke=SOFT)
    names = at_nodes.mark_text(fontSize=11, color=INK).encode(text="node:N")
    size = {"width": max(380, _NODE_WIDTH * (width + 0.6)), "height": _ROW_HEIGHT * (height + 0.5)}
    return alt.layer(lines, boxes, names).properties(**size)

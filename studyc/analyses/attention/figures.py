"""The figures of an attention probe."""

from typing import Any

import altair as alt

from studyc.core.steps import Row
from studyc.reporting.figure import FLAT, drawn_from
from studyc.reporting.theme import PAPER, sequential

_OF_A_TARGET = "probe = $probe AND model = $model AND task = $task AND prompt = $prompt AND read_at = $read_at AND target = $target"


@drawn_from(f"""
SELECT layer, split_part(site, ':', 2)::INTEGER AS head, score, low, high
FROM attention_scores WHERE {_OF_A_TARGET} AND score IS NOT NULL ORDER BY layer, head""")
def attention_by_head(rows: list[Row]) -> Any:
    """Each head's share of attention on one target."""
    legend = alt.Legend(
        title="attention to the target", format="%", gradientLength=160, tickCount=3
    )
    shares = (alt.Tooltip(f"{name}:Q", format=".1%") for name in ("score", "low", "high"))
    tiles = alt.Chart({"values": rows}).mark_rect(stroke=PAPER)
    return tiles.encode(
        x=alt.X("head:O", axis=FLAT),
        y=alt.Y("layer:O", sort="descending"),
        color=alt.Color("score:Q", scale=sequential(domain=[0, 1]), legend=legend),
        tooltip=["layer:O", "head:O", *shares],
    ).properties(width=alt.Step(20), height=alt.Step(20))


@drawn_from(
    f"""
SELECT layer || '.' || split_part(site, ':', 2) AS head, query_index, query_token, key_index, key_token, weight
FROM attention_patterns WHERE {_OF_A_TARGET} AND rank = $rank ORDER BY query_index, key_index""",
    defaults={"rank": 1},
    choices="attention_patterns",
)
def attention_pattern(rows: list[Row]) -> Any:
    """The pattern of the head with this `rank` for a target, over the tokens of one example."""
    rows = [row | {end: _label(row, end) for end in ("query", "key")} for row in rows]
    scale = alt.Scale(domain=list(dict.fromkeys(row["query"] for row in rows)))
    axis: Any = {"labelExpr": "slice(datum.value, indexof(datum.value, ' ') + 1)", "ticks": False}
    step = alt.Step(max(11, min(22, 500 // len(scale.domain))))
    legend = alt.Legend(title=f"attention of head {rows[0]['head']}", format="%", tickCount=3)
    tiles = alt.Chart({"values": rows}).mark_rect()
    return tiles.encode(
        x=alt.X("key:N", title="to this token", scale=scale, axis=axis),
        y=alt.Y("query:N", title="from this token", scale=scale, axis=axis),
        color=alt.Color("weight:Q", scale=sequential(domain=[0, 1]), legend=legend),
        tooltip=["query_token:N", "key_token:N", alt.Tooltip("weight:Q", format=".1%")],
    ).properties(width=step, height=step)


def _label(row: Row, end: str) -> str:
    """The place keeps two copies of a token apart, and is not shown."""
    text = row[f"{end}_token"].replace("\n", "↵").strip() or "␣"
    return f"{row[f'{end}_index']} {text[:14]}"

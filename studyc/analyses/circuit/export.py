"""Writes each circuit as the JSON that MIB's circuit track and the EAP-IG library read."""

import json
from collections.abc import Iterator

from studyc.core.graph import Graph
from studyc.core.steps import Row
from studyc.results.queries import Results

_KEYS = ("intervention", "model", "task", "prompt")
_SEARCHES = """
SELECT s.*, width FROM circuit_searches s JOIN models USING (model)
WHERE n_candidates IS NOT NULL ORDER BY ALL"""
_EDGES = f"FROM edges WHERE {' AND '.join(f'{key} = ${key}' for key in _KEYS)} ORDER BY rank"


def mib_files(results: Results) -> Iterator[tuple[str, str, bytes]]:
    for search in results.query(_SEARCHES).records():
        names = {key: search[key] for key in _KEYS}
        document = _document(search, results.query(_EDGES, **names).records())
        title = " ".join(name for name in names.values() if name != "default")
        yield title, "json", json.dumps(document).encode()


def _document(search: Row, rows: list[Row]) -> Row:
    """There a helpful edge has a positive score, and every head has keys and values of its own."""
    graph = Graph(*(search[key] for key in ("n_layers", "n_heads", "n_groups")))
    used = {"input", "logits", *(row["source"] for row in rows if row["in_circuit"])}
    nodes: Row = {name: {"in_graph": name in used} for name in (*graph.source_names, "logits")}
    edges = {}
    for row in rows:
        score = -search["gap_sign"] * row["score"]
        if row["target"] is None:
            nodes[row["source"]]["score"] = score
            continue
        targets = _ungrouped(row["target"], graph.n_heads // graph.n_groups)
        for target in targets:
            entry = {"score": score / len(targets), "in_graph": row["in_circuit"]}
            edges[f"{row['source']}->{target}"] = entry
    config = {key: search[key] for key in ("n_layers", "n_heads")}
    config |= {"parallel_attn_mlp": search["is_parallel"], "d_model": search["width"]}
    return {"cfg": config, "nodes": nodes, "edges": edges}


def _ungrouped(target: str, n_sharing: int) -> list[str]:
    layer, is_grouped, rest = target.partition(".g")
    if not is_grouped:
        return [target]
    group, _, part = rest.partition("<")
    return [f"{layer}.h{int(group) * n_sharing + head}<{part}" for head in range(n_sharing)]

-- Each search for a circuit, with the graph that it searched and MIB's two areas.
CREATE TABLE history.circuit_searches (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    counterfactual VARCHAR, -- The one that `from` names.
    measure VARCHAR, -- What the scores and the values are of.
    method VARCHAR, -- eap or eap_ig.
    steps INTEGER, -- Under eap_ig, the runs that the gradient is averaged over.
    level VARCHAR, -- What is scored: edges or nodes.
    part VARCHAR, -- test if the circuits are tested on held-out examples, and else all.
    n_layers INTEGER, -- Blocks in the model.
    n_heads INTEGER, -- Heads in each.
    n_groups INTEGER, -- Groups of heads in each, which share their keys and values.
    is_parallel BOOLEAN, -- Whether an MLP reads the same stream as its block's heads.
    n_candidates INTEGER, -- The edges or nodes that were scored.
    n_listed INTEGER, -- Those of them in the table edges.
    n_significant INTEGER, -- Those whose score differs from zero after correcting for their number.
    n_searched INTEGER, -- The pairs that the scores are from.
    n_tested INTEGER, -- The kept pairs that the circuits are run on.
    model_value DOUBLE, -- On those, the measure in the whole model.
    empty_value DOUBLE, -- The measure in the empty circuit, which is that after the counterfactual prompt.
    gap_sign INTEGER, -- In the search, the sign of the model's measure less the counterfactual's. A helpful edge's score has the other sign.
    cmd DOUBLE, -- MIB's circuit-model distance: the area between the faithfulness curve and 1. NULL without its ten sizes.
    cpr DOUBLE, -- MIB's circuit performance ratio: the area under the curve of circuits that take helpful edges first.
    cpr_low DOUBLE, -- The lower end of its 95% interval over units.
    cpr_high DOUBLE, -- The upper end.
    random_cmd DOUBLE, -- The mean distance of random circuits.
    random_cpr DOUBLE, -- Their mean ratio.
    reason VARCHAR -- Why there is no circuit, or no faithfulness.
);

-- The edges or nodes of each search: the 50,000 largest, or as many as the reported circuit has.
CREATE TABLE history.edges (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    source VARCHAR, -- input, a head such as a5.h5, or an MLP such as m3.
    target VARCHAR, -- A query, key or value such as a8.h6<v>, an MLP, or logits. A group of heads is a8.g2<v>. NULL for a node.
    score DOUBLE, -- The estimated change of the measure, if this edge alone carried the counterfactual's activations.
    low DOUBLE, -- The lower end of its 95% interval over units.
    high DOUBLE, -- The upper end.
    significant BOOLEAN, -- The score differs from zero after correcting for the number of edges.
    selected DOUBLE, -- The share of resamples of the units in which it is among as many largest as the reported circuit's size.
    rank INTEGER, -- From 1, by the size of the score.
    in_circuit BOOLEAN, -- Whether it is in the reported circuit, once that is pruned.
    exact DOUBLE, -- For the largest: the change when the edge is really patched, on up to 100 pairs of the search.
    exact_low DOUBLE, -- The lower end of its 95% interval.
    exact_high DOUBLE -- The upper end.
);

-- The circuit of each size on the kept test examples, beside random circuits and its complement.
CREATE TABLE history.circuits (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    size INTEGER, -- How many of the largest edges or nodes are chosen.
    share DOUBLE, -- Their share of all.
    n_edges INTEGER, -- The edges that are left on paths from the input to the logits.
    n_nodes INTEGER, -- The heads and MLPs on those paths.
    reported BOOLEAN, -- Whether the finding is about this one.
    value DOUBLE, -- The mean measure when every other edge carries the counterfactual's activations.
    faithfulness DOUBLE, -- (value − empty) / (model − empty).
    low DOUBLE, -- The lower end of its 95% interval over units.
    high DOUBLE, -- The upper end.
    random_value DOUBLE, -- The mean over random circuits of this size.
    random_faithfulness DOUBLE, -- Their mean faithfulness.
    random_low DOUBLE, -- The lower end of its 95% interval over units.
    random_high DOUBLE, -- The upper end.
    complement_value DOUBLE, -- The measure when only the circuit's own edges carry the counterfactual's activations.
    complement_faithfulness DOUBLE, -- Its faithfulness, which is near 0 if the model cannot do without the circuit.
    complement_low DOUBLE, -- The lower end of its 95% interval over units.
    complement_high DOUBLE -- The upper end.
);

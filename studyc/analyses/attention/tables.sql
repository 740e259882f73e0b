-- How much of each head's attention goes from `read_at` to each target of an attention probe.
CREATE TABLE history.attention_scores (
    run_id INTEGER,
    probe VARCHAR,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    site VARCHAR,
    target VARCHAR, -- One entry of the probe's `to`.
    score DOUBLE, -- The summed weight on the target's tokens: its mean over the tokens read that have any, and then over the examples.
    low DOUBLE, -- The lower end of its 95% interval over units.
    high DOUBLE, -- The upper end.
    uniform DOUBLE, -- The score of a head that attends evenly to every token that it can see.
    n_examples INTEGER, -- Kept examples in which a token that is read has such a target.
    n_units INTEGER, -- Their independent units.
    reason VARCHAR -- Why there is no score.
);

-- The patterns of the three heads with the highest score for each target, over up to 64 tokens of one example. Weights under 0.005 are left out, but for a token's own.
CREATE TABLE history.attention_patterns (
    run_id INTEGER,
    probe VARCHAR,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    site VARCHAR,
    target VARCHAR, -- As in attention_scores.
    rank INTEGER, -- The head's rank for that target, from 1.
    example INTEGER, -- The row in the task's source, as in examples.
    query_index INTEGER, -- The attending token's place in the prompt, from 0.
    query_token VARCHAR, -- Its text.
    key_index INTEGER, -- The attended token's place.
    key_token VARCHAR, -- Its text.
    weight DOUBLE -- The attention weight.
);

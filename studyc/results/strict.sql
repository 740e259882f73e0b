-- The strict verdicts. Comments work as in schema.sql.

-- Each account of a cell's centroids that strict_shape weighs.
CREATE TABLE history.strict_shape_evidence (
    run_id INTEGER,
    cell INTEGER,
    account VARCHAR, -- unordered, line, smooth, circle, helix, ribbon or torus.
    chosen BOOLEAN, -- Whether it is the cell's strict_shape.
    period DOUBLE, -- In the values' own units; a torus's longer.
    second_period DOUBLE,
    lead_over_unordered DOUBLE, -- Nats over values in no order, less the cost of finding its periods.
    lead_over_smooth DOUBLE, -- The same over any smooth curve.
    variance_share DOUBLE -- The share of the centroids' variance that it explains.
);

-- Each of a cell's strict_periods.
CREATE TABLE history.strict_period_evidence (
    run_id INTEGER,
    cell INTEGER,
    period DOUBLE, -- In the values' own units.
    evidence DOUBLE, -- Nats lost without it, beside a smooth curve and the other periods, less the cost of finding it.
    variance_share DOUBLE -- The share of the centroids' variance that it holds.
);

-- What survives the removal of each decodable cell's related concepts.
CREATE TABLE history.strict_removals (
    run_id INTEGER,
    cell INTEGER,
    verdict VARCHAR, -- The cell's strict_ownership.
    surviving_share DOUBLE, -- The share of the centroids' variance outside the related subspaces.
    noise_share DOUBLE, -- The share that shuffled values could give.
    own_share DOUBLE, -- The surviving share once that noise is taken off. The verdict rests on it.
    random_share DOUBLE, -- The share expected to survive a random removal of equal rank.
    unpredicted_share DOUBLE, -- The least share left when examples lose the mean of one related concept's value.
    removed_rank INTEGER, -- Directions removed.
    forced BOOLEAN
);

-- Each decodable cell's ablation beside random shifts of the same length.
CREATE TABLE history.strict_effects (
    run_id INTEGER,
    cell INTEGER,
    basis VARCHAR, -- manifold where the published rule selects a shape, or else probe.
    rank INTEGER,
    n_examples INTEGER, -- Examples ablated.
    log_probability_change DOUBLE, -- The mean change of the answer's log-probability, in nats.
    control_change DOUBLE, -- The same under the random shifts.
    excess DOUBLE, -- log_probability_change minus control_change.
    excess_low DOUBLE, -- The lower end of its bootstrap interval, over examples and controls.
    excess_high DOUBLE, -- The upper end.
    active BOOLEAN, -- The cell's strict_causally_active.
    path VARCHAR
);

-- Each claim of a cell that has both a published and a strict verdict.
CREATE TABLE history.comparisons (
    run_id INTEGER,
    cell INTEGER,
    claim VARCHAR, -- shape, ownership or causal_use.
    published VARCHAR, -- The published verdict; none where no shape is selected.
    strict VARCHAR, -- The strict verdict.
    upheld BOOLEAN, -- Whether they agree. Shapes agree by name, and none agrees with smooth and unordered.
    explanation VARCHAR -- Why they do not.
);

-- Each reason why a cell's published verdict is forced or fragile.
CREATE TABLE history.cautions (
    run_id INTEGER,
    cell INTEGER,
    caution VARCHAR, -- first token, clashing examples, answer setting, few values, few turns, alpha at an end, vanishing noise, function of a related concept, or nothing removed.
    claim VARCHAR, -- The claim that it bears on.
    message VARCHAR -- The caution in a sentence.
);

-- Edits through trained probes, beside no edit and random directions.
CREATE TABLE history.interventions (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    probe VARCHAR,
    concept VARCHAR,
    type VARCHAR,
    role_dim INTEGER,
    row_dim INTEGER,
    column_dim INTEGER,
    filler_dim INTEGER,
    layers INTEGER[], -- The layers that are edited together.
    roles_changed INTEGER, -- Roles that each edit changes.
    directions VARCHAR, -- probe, random, or none for the null baseline.
    scaling VARCHAR, -- best: chosen for each example, knowing the answer. fixed: chosen on validation.
    scale DOUBLE, -- The fixed scale.
    n_examples INTEGER, -- Edits of test examples.
    mean_errors DOUBLE, -- In a table, the share of wrong answers. A stream counts its own, such as wrong and missing moves.
    success_rate DOUBLE, -- The share of edits with no error.
    path VARCHAR,
    reason VARCHAR, -- Why nothing was edited.
    site VARCHAR
);

-- Each edit of a test example, with its errors under the probe's directions.
CREATE TABLE history.edits (
    run_id INTEGER,
    intervention VARCHAR, -- The intervention's name.
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    probe VARCHAR,
    concept VARCHAR,
    role_dim INTEGER,
    row_dim INTEGER,
    column_dim INTEGER,
    filler_dim INTEGER,
    roles_changed INTEGER,
    example INTEGER, -- The row in the task's source; in a stream, the sequence among those of the test.
    roles VARCHAR[], -- The roles that change.
    old_values VARCHAR[], -- Their fillers before.
    new_values VARCHAR[], -- Their fillers after.
    errors_unedited INTEGER, -- With no shift.
    errors_best INTEGER, -- At this edit's best scales.
    errors_fixed INTEGER, -- At the fixed scale.
    site VARCHAR
);

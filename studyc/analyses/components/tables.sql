-- Each principal component that a pca probe keeps.
CREATE TABLE history.components (
    run_id INTEGER,
    probe VARCHAR,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    site VARCHAR,
    component INTEGER, -- From 1, the largest first.
    variance_share DOUBLE, -- Its share of the activations' variance.
    n_rows INTEGER, -- Distinct activations that it was found from.
    reason VARCHAR -- Why there is none.
);

-- Each kept example along those components.
CREATE TABLE history.coordinates (
    run_id INTEGER,
    probe VARCHAR,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    site VARCHAR,
    example INTEGER, -- The row in the task's source, as in examples.
    coordinates DOUBLE[] -- From the mean, along each component.
);

-- The value of each concept in each example, for the tasks that a pca probe reads.
CREATE TABLE history.example_values (
    run_id INTEGER,
    task VARCHAR,
    concept VARCHAR,
    example INTEGER, -- The row in the task's source, as in examples.
    value VARCHAR, -- The value, as written.
    number DOUBLE -- Its place on the concept's axis; NULL for text without an order.
);

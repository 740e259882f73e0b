-- Linear CKA between two sites, by the unbiased estimator. A site whose activations do not vary has no row.
CREATE TABLE history.similarities (
    run_id INTEGER,
    probe VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    model VARCHAR,
    layer INTEGER,
    site VARCHAR,
    other_model VARCHAR, -- The model of the second site, which may be the same.
    other_layer INTEGER, -- Its layer.
    other_site VARCHAR, -- Its site.
    cka DOUBLE, -- 1 if one is a rotated and scaled copy of the other, and about 0 if they are independent.
    low DOUBLE, -- The lower end of its 95% interval over units, by the jackknife.
    high DOUBLE, -- The upper end.
    shuffled DOUBLE, -- The highest CKA among 19 shuffles of the examples.
    n_units INTEGER, -- The examples compared, one from each unit.
    reason VARCHAR -- Why nothing was compared.
);

-- The checks that qualify verdicts and change none.

-- Linear discriminant analysis inside each decodable cell's probe subspace.
CREATE TABLE history.lda (
    run_id INTEGER,
    cell INTEGER,
    permutation_rank INTEGER, -- Leading directions whose eigenvalues exceed their null.
    accuracy_rank INTEGER, -- The fewest directions within one standard error of the best accuracy.
    confirmed_rank INTEGER, -- Directions that pass both.
    shrunk BOOLEAN, -- Whether the total scatter was shrunk by Ledoit-Wolf.
    full_space_cosine DOUBLE, -- |cos| of the leading direction with that of the full space.
    agreement VARCHAR -- full, partial or none.
);

-- Each discriminant direction.
CREATE TABLE history.lda_directions (
    run_id INTEGER,
    cell INTEGER,
    direction INTEGER,
    eigenvalue DOUBLE, -- Between-value scatter over total scatter.
    null_eigenvalue DOUBLE, -- Its rank_percentile under shuffled values.
    accuracy DOUBLE -- Held-out nearest-neighbour accuracy with the directions up to this one.
);

-- The variance outside each probe subspace, against what noise would give.
CREATE TABLE history.marchenko_pastur (
    run_id INTEGER,
    cell INTEGER,
    gamma DOUBLE, -- Residual dimensions per row.
    noise_variance DOUBLE, -- The residual covariance's trace per dimension.
    top_eigenvalue DOUBLE, -- Its largest eigenvalue.
    edge_ratio DOUBLE, -- That over the Marchenko-Pastur edge. Above 1 there is structure.
    usable BOOLEAN -- Whether gamma is small enough for the edge to be a reference.
);

-- The overlap of each pair of decodable concepts at one layer and setting.
CREATE TABLE history.superposition (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    setting VARCHAR,
    probe VARCHAR,
    concept VARCHAR,
    other_concept VARCHAR, -- The second of the pair. Each pair stands once.
    angle DOUBLE, -- The smallest principal angle between the probe subspaces, in degrees.
    null_angle DOUBLE, -- Its superposition_percentile for random subspaces of the same ranks.
    p_value DOUBLE, -- Against those random subspaces.
    q_value DOUBLE,
    superposed BOOLEAN, -- The angle is under the null by the margin, and passes the rate.
    site VARCHAR
);

-- Whether the probe subspace keeps the order of distances between examples.
CREATE TABLE history.distances (
    run_id INTEGER,
    cell INTEGER,
    n_pairs INTEGER, -- Pairs of examples compared.
    spearman DOUBLE, -- The rank correlation of their distances before and after projection.
    identity_error DOUBLE, -- The largest relative error of inside plus outside against the whole.
    identity_holds BOOLEAN -- Whether that is within distance_tolerance.
);

-- Step 2a's reports of a circle or a helix, where it accepts a period.
CREATE TABLE history.periodicity (
    run_id INTEGER,
    cell INTEGER,
    accepted_period DOUBLE,
    power_share DOUBLE, -- The share of all power at that period in its two strongest coordinates.
    roundness DOUBLE, -- Their second squared singular value over their first.
    p_value DOUBLE, -- The larger of the two coordinates' permutation tests.
    trend_p_value DOUBLE, -- Of a linear trend outside their plane.
    form VARCHAR, -- helix where that trend is significant, else circle.
    meets_conditions BOOLEAN, -- Every condition holds, the false discovery rate aside.
    q_value DOUBLE,
    confirmed BOOLEAN -- The conditions hold, and so does the rate.
);

-- Step 2b's check that Mahalanobis and Euclidean distances order the centroids alike.
CREATE TABLE history.mahalanobis (
    run_id INTEGER,
    cell INTEGER,
    estimator VARCHAR, -- Of each value's covariance: sample, ledoit_wolf or oas.
    spearman DOUBLE, -- The rank correlation of the two distances over pairs of centroids.
    lower_end DOUBLE, -- Of its bootstrap interval.
    p_value DOUBLE, -- Against shuffled values.
    meets_conditions BOOLEAN,
    q_value DOUBLE,
    confirmed BOOLEAN
);

-- The length of the kept examples' raw activations at each layer.
CREATE TABLE history.norms (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    prompt VARCHAR,
    read_at VARCHAR,
    layer INTEGER,
    mean_norm DOUBLE, -- The mean Euclidean norm.
    sd_norm DOUBLE, -- Its standard deviation.
    site VARCHAR
);

-- Stage 1 at other floors, under each probe's first setting.
CREATE TABLE history.floors (
    run_id INTEGER,
    cell INTEGER,
    floor INTEGER, -- The examples that a value needs.
    n_values INTEGER, -- Values that reach it.
    probe_rank INTEGER -- Directions in the probe subspace; NULL where there is nothing to test.
);

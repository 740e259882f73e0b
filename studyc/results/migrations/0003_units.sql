ALTER TABLE history.verdicts ADD COLUMN unit VARCHAR;
ALTER TABLE history.verdicts ADD COLUMN n_units INTEGER;
ALTER TABLE history.verdicts ADD COLUMN strict_decodable BOOLEAN;
ALTER TABLE history.concepts ADD COLUMN unit VARCHAR;
ALTER TABLE history.concepts ADD COLUMN n_units INTEGER;
ALTER TABLE history.strict_period_evidence ADD COLUMN p_value DOUBLE;
ALTER TABLE history.strict_removals ADD COLUMN own_share_low DOUBLE;
ALTER TABLE history.strict_removals ADD COLUMN own_share_high DOUBLE;
ALTER TABLE history.strict_removals ADD COLUMN related_share DOUBLE;
ALTER TABLE history.strict_effects ADD COLUMN n_controls INTEGER;
ALTER TABLE history.strict_effects ADD COLUMN p_value DOUBLE;

CREATE TABLE history.strict_decodability (
    run_id INTEGER, cell INTEGER, n_examples INTEGER, n_values INTEGER, n_units INTEGER,
    decodable BOOLEAN, z_score DOUBLE, p_value DOUBLE
);
CREATE TABLE history.strict_order (
    run_id INTEGER, cell INTEGER, verdict VARCHAR, variance_share DOUBLE, p_value DOUBLE,
    closing_gap DOUBLE, arc_gap DOUBLE, closing_p_value DOUBLE, base BIGINT, base_p_value DOUBLE
);
CREATE TABLE history.strict_harmonics (
    run_id INTEGER, cell INTEGER, period DOUBLE, variance_share DOUBLE, p_value DOUBLE
);
CREATE TABLE history.strict_centroids (
    run_id INTEGER, cell INTEGER, value VARCHAR, position DOUBLE, x DOUBLE, y DOUBLE
);
CREATE TABLE history.concept_splits (
    run_id INTEGER, model VARCHAR, task VARCHAR, prompt VARCHAR, read_at VARCHAR, layer INTEGER,
    concept VARCHAR, example INTEGER, split VARCHAR
);

-- How well each model predicts the moves of the test games, unedited.
CREATE TABLE history.legal_moves (
    run_id INTEGER,
    model VARCHAR,
    task VARCHAR,
    n_positions BIGINT, -- Positions that have a legal move.
    legal_top_share DOUBLE, -- The share at which the top prediction is legal.
    mean_errors DOUBLE -- Moves that are predicted and illegal, or legal and not predicted.
);

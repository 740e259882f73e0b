-- Summaries of the last completed run. Comments work as in schema.sql.

-- How many examples each model answers correctly.
CREATE VIEW accuracy AS
SELECT
    model,
    task,
    prompt,
    count(*) FILTER (eligible) AS n_eligible, -- Examples that pass single_token.
    count(*) FILTER (eligible AND correct) AS n_correct, -- Those of them answered correctly.
    avg(correct::INTEGER) FILTER (eligible) AS accuracy, -- Their share; NULL without an answer.
    count(*) FILTER (kept) AS n_kept -- Examples that enter the cells.
FROM examples
GROUP BY ALL
ORDER BY ALL;

-- How many cells pass each claim.
CREATE VIEW funnel AS
SELECT
    model,
    task,
    probe,
    count(*) AS n_cells, -- Cells, declined ones included.
    count(*) FILTER (decodable) AS n_decodable, -- Decodable cells.
    count(shape) AS n_shaped, -- Cells of Tier A or B.
    count(*) FILTER (tier = 'A') AS n_tier_a, -- Cells of Tier A.
    count(ownership) AS n_ownership, -- Cells with an ownership verdict.
    count(*) FILTER (ownership = 'owned') AS n_owned, -- Owned cells.
    count(causally_active) AS n_intervened, -- Cells with a verdict on causal use.
    count(*) FILTER (causally_active) AS n_active, -- Causally active cells.
    count(*) FILTER (passes_all_four) AS n_all_four -- Cells that pass all four claims.
FROM verdicts
GROUP BY ALL
ORDER BY min(cell);

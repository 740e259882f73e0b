-- Summaries of the shown run, and macros, for every analysis.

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

CREATE MACRO widths_of(role_dim, row_dim, column_dim, filler_dim) AS
    nullif(concat_ws(' × ', role_dim, row_dim, column_dim, filler_dim), '');

-- A site in words, such as `layer 8` or `layer 9, head:6`.
CREATE MACRO site_text(layer, site) AS
    CASE WHEN layer < 0 THEN site ELSE concat('layer ', layer, ', ' || nullif(site, 'residual')) END;

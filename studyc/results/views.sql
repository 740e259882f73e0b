-- Summaries of the shown run, and macros, for every analysis.

-- The lower end of Wilson's 95% interval.
CREATE MACRO wilson_low(share, trials) AS
    (share + 1.92 / trials - 1.96 * sqrt(share * (1 - share) / trials + 0.96 / trials ^ 2)) / (1 + 3.84 / trials);

-- Of an answer or a foil. Several are stored as a JSON list.
CREATE MACRO n_members(text) AS
    CASE WHEN starts_with(text, '["') AND json_valid(text) THEN json_array_length(text) ELSE 1 END;

-- How many examples each model answers correctly.
CREATE VIEW accuracy AS
SELECT
    model,
    task,
    prompt,
    count(*) FILTER (eligible) AS n_eligible, -- Examples that pass single_token and too_long.
    count(*) FILTER (eligible AND correct) AS n_correct, -- Those of them answered correctly.
    avg(correct::INTEGER) FILTER (eligible) AS accuracy, -- Their share; NULL without an answer.
    count(*) FILTER (kept) AS n_kept, -- Examples that enter the cells.
    CASE WHEN count(foil) > 0 THEN avg(n_members(answer) / (n_members(answer) + n_members(foil))) WHEN count(DISTINCT answer) > 1 THEN max(n_alike) / n_eligible END AS chance, -- With foils, the answers' share of all members; or else the share of the most frequent of several answers.
    wilson_low(accuracy, n_eligible) > chance AS above_chance -- Whether the accuracy's 95% interval over examples lies above that.
FROM (SELECT *, count(*) FILTER (eligible) OVER (PARTITION BY model, task, prompt, answer) AS n_alike FROM examples)
GROUP BY model, task, prompt
ORDER BY ALL;

CREATE MACRO widths_of(role_dim, row_dim, column_dim, filler_dim) AS
    nullif(concat_ws(' × ', role_dim, row_dim, column_dim, filler_dim), '');

-- A site as the field names it, such as `layer 8`, `head 9.6` or `MLP 3`.
CREATE MACRO site_name(layer, site) AS CASE
    WHEN layer IS NULL THEN site
    WHEN layer < 0 THEN 'the embeddings'
    WHEN site = 'residual' THEN 'layer ' || layer
    WHEN site LIKE '%:%' THEN split_part(site, ':', 1) || ' ' || layer || '.' || split_part(site, ':', 2)
    WHEN site = 'mlp' THEN 'MLP ' || layer
    WHEN site = 'attention' THEN 'attention layer ' || layer
    WHEN site = 'neurons' THEN 'the neurons of MLP ' || layer
    WHEN site = 'all_heads' THEN 'the heads of layer ' || layer
    WHEN site = 'all_patterns' THEN 'the attention of layer ' || layer
    ELSE site || ' of layer ' || layer
END;

-- In how many variants each significant site of a sweep, or edge of a circuit, stays so.
CREATE VIEW surviving_sites AS
SELECT
    finding, -- As in findings.
    layer, -- As in robust_sites.
    site, -- As in robust_sites.
    position, -- As in robust_sites.
    written_estimate AS estimate, -- Its effect or score in the study as written.
    count(*) AS n_variants, -- Those that affect the finding, without the untrained twin.
    count(*) FILTER (holds) AS n_holding, -- Those in which it is significant, with the same sign.
    bool_and(holds) AS survives -- Whether that is all of them.
FROM robust_sites
GROUP BY finding, layer, site, position, written_estimate
ORDER BY finding, abs(written_estimate) DESC, layer, site, position;

-- A site as a study spells it, such as `layer 8` or `layer 9, head:6`.
CREATE MACRO site_text(layer, site) AS
    CASE WHEN layer < 0 THEN site ELSE concat('layer ', layer, ', ' || nullif(site, 'residual')) END;

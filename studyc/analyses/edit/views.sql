-- The mean errors of each intervention, side by side.
CREATE VIEW intervention_summary AS
SELECT
    intervention, -- The intervention's name.
    model,
    task,
    prompt,
    read_at,
    concept,
    probe,
    widths_of(role_dim, row_dim, column_dim, filler_dim) AS widths, -- A TPR probe's, as text.
    roles_changed,
    max(n_examples) AS n_examples, -- Edits of test examples.
    max(mean_errors) FILTER (directions = 'none') AS no_edit, -- With no shift.
    max(mean_errors) FILTER (directions = 'probe' AND scaling = 'best') AS best_scale, -- At each example's best scales.
    max(mean_errors) FILTER (directions = 'probe' AND scaling = 'fixed') AS fixed_scale, -- At the fixed scale.
    max(scale) FILTER (directions = 'probe') AS scale, -- The fixed scale.
    max(mean_errors) FILTER (directions = 'random' AND scaling = 'best') AS random_best_scale, -- Random directions, at their best scales.
    max(mean_errors) FILTER (directions = 'random' AND scaling = 'fixed') AS random_fixed_scale, -- Random directions, at their fixed scale.
    max(reason) AS reason, -- Why nothing was edited.
    site
FROM interventions
GROUP BY ALL
ORDER BY ALL;

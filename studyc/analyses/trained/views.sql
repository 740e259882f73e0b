-- Each trained probe's main figures on its own task, side by side.
CREATE VIEW trained_summary AS
SELECT
    scores.* EXCLUDE (test_task, reason, site),
    concat_ws(' · ', model, task, nullif(prompt, 'default'),
        CASE WHEN read_at NOT IN ('last', 'all', 'stored') THEN read_at END,
        concept) AS subject, -- The model, task and concept, and any other prompt or position.
    widths_of(role_dim, row_dim, column_dim, filler_dim) AS widths, -- A TPR probe's, as text.
    mean_cosine, -- The mean of its effective_cosines.
    gap_r2,
    adjacent_share, -- The share of adjacent roles in neighbours.
    row_number() OVER (
        PARTITION BY model, task, prompt, read_at, probe, concept
        ORDER BY validation_loss NULLS LAST, trained_probe
    ) = 1 AS featured, -- Whether these are the probe's layer, site and widths of least validation loss.
    reason, -- Why there is no score, or what to read it with.
    site
FROM scores
LEFT JOIN (SELECT trained_probe, validation_loss FROM trainings) USING (trained_probe)
LEFT JOIN (SELECT trained_probe, avg(cosine) AS mean_cosine FROM effective_cosines GROUP BY ALL) USING (trained_probe)
LEFT JOIN (SELECT trained_probe, gap_r2 FROM gap_fits) USING (trained_probe)
LEFT JOIN (SELECT trained_probe, share AS adjacent_share FROM neighbours WHERE relation = 'adjacent') USING (trained_probe)
WHERE test_task = task
ORDER BY trained_probe;

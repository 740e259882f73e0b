-- The effects of each intervention and measure in order, the significant ones first.
CREATE VIEW ranked_effects AS
SELECT
    intervention_effects.*,
    CASE WHEN layer IS NULL THEN site ELSE site_text(layer, site) END AS site_text, -- The layer and site in words.
    concat_ws(' · ', model, task, nullif(prompt, 'default'), concept, widths) AS subject, -- The model and task, with any other prompt or concept.
    row_number() OVER (
        PARTITION BY intervention, model, task, prompt, concept, widths, measure
        ORDER BY significant DESC, abs(effect) DESC, layer, site, position_order
    ) AS rank -- From 1, by the size of the effect.
FROM intervention_effects;

ALTER TABLE IF EXISTS history.gradient_checks ADD COLUMN probe VARCHAR;
ALTER TABLE IF EXISTS history.example_effects ADD COLUMN probe VARCHAR;
ALTER TABLE IF EXISTS history.intervention_effects ADD COLUMN part VARCHAR;
ALTER TABLE IF EXISTS history.intervention_effects ADD COLUMN recurs BOOLEAN;

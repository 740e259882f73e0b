ALTER TABLE history.models ADD COLUMN untrained BOOLEAN DEFAULT false;
ALTER TABLE history.models ALTER untrained DROP DEFAULT;

-- Every earlier row is of the residual stream.
ALTER TABLE history.cells ADD COLUMN site VARCHAR DEFAULT 'residual';
ALTER TABLE history.cells ALTER site DROP DEFAULT;
ALTER TABLE history.superposition ADD COLUMN site VARCHAR DEFAULT 'residual';
ALTER TABLE history.superposition ALTER site DROP DEFAULT;
ALTER TABLE history.norms ADD COLUMN site VARCHAR DEFAULT 'residual';
ALTER TABLE history.norms ALTER site DROP DEFAULT;
ALTER TABLE history.interventions ADD COLUMN site VARCHAR DEFAULT 'residual';
ALTER TABLE history.interventions ALTER site DROP DEFAULT;
ALTER TABLE history.edits ADD COLUMN site VARCHAR DEFAULT 'residual';
ALTER TABLE history.edits ALTER site DROP DEFAULT;
ALTER TABLE history.splits ADD COLUMN site VARCHAR;
ALTER TABLE history.splits ALTER site TYPE VARCHAR USING if(layer IS NULL, NULL, 'residual');
ALTER TABLE history.concept_splits ADD COLUMN site VARCHAR;
ALTER TABLE history.concept_splits ALTER site TYPE VARCHAR USING if(layer IS NULL, NULL, 'residual');
ALTER TABLE history.passes ADD COLUMN site VARCHAR;
ALTER TABLE history.passes ALTER site TYPE VARCHAR USING if(layer IS NULL, NULL, 'residual');

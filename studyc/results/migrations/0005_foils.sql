ALTER TABLE history.examples ADD COLUMN foil VARCHAR;
ALTER TABLE history.examples ADD COLUMN logit_difference DOUBLE;

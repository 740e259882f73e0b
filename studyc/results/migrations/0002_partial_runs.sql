ALTER TABLE format ADD COLUMN views_digest VARCHAR;
ALTER TABLE history.verdicts ADD COLUMN n_clashing INTEGER;
ALTER TABLE history.decodability ADD COLUMN n_clashing INTEGER;

"""The strict verdicts, and what they and the flags say of the published ones."""

"""The strict verdicts, which stand beside the published ones."""

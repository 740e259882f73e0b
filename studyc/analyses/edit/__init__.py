"""`type: edit`: changes a role's filler through a probe, and sees whether the model follows."""

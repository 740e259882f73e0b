"""Which edits to make, and how far."""

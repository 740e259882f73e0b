"""Linear and tensor-product probes: fitting them, and reading their weights."""

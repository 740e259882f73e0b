"""Linear and tensor-product probes: fitting them, reading their weights, steering by them."""

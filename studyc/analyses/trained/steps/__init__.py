"""The steps of linear and tensor-product probes."""

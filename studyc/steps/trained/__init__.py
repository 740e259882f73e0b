"""The steps of linear and tensor-product probes, and of the edits made through them."""

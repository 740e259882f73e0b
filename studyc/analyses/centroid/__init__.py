"""`type: centroid`: decodability, shape, ownership and causal use, as published and strictly."""

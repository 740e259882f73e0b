"""The statistics of edges and of circuits."""

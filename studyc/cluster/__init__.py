"""Runs a plan on Dask. Only this package imports it, and only a run on a cluster imports this."""

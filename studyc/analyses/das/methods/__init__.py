"""The mathematics of the search."""

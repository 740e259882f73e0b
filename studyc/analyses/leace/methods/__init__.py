"""The mathematics of erasure."""

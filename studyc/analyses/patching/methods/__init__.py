"""The mathematics of patching."""

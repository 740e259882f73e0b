"""Finds a circuit by edge attribution patching, and tests how faithful it is."""

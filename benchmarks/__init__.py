"""Benchmarks. `make bench` runs them all; docs/speed.md holds their figures."""

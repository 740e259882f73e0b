"""Least-squares concept erasure."""

"""Checks that qualify a verdict and change none."""

"""Distributed alignment search: the subspace whose patching changes the answer."""

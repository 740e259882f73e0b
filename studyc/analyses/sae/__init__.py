"""Sparse autoencoders that other libraries have trained."""

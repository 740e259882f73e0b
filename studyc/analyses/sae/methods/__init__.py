"""The mathematics of autoencoders."""

"""The steps from examples to activations, which all analyses share. None imports torch early."""

"""Principal components: the directions in which activations vary most, found without labels."""

"""Patching and ablation: what a model's answer does when activations are replaced."""

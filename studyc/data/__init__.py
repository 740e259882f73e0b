"""A task's examples, concept values and prompts. Knows nothing of models."""

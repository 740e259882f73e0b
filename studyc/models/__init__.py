"""All knowledge of transformers: finding, loading, reading and editing a model."""

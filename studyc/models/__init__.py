"""All knowledge of transformers: finding, loading, reading and editing a model.

Only `checkpoints`, `devices`, `queries`, `stored` and `tokens` can be imported without torch.
"""

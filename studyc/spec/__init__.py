"""The study file: YAML with positions in, a frozen and validated `Study` out."""

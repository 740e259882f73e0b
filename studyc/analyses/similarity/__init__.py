"""How alike two sites represent the same examples."""

"""Where each head attends."""

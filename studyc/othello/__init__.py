"""Othello as a plugin: games as a source of examples, and OthelloGPT as a model adapter."""

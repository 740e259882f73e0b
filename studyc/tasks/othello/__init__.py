"""Othello as a source of examples: its rules, its games, and edits of its boards."""

"""The one verb that belongs to a plugin."""

from studyc.othello.command import Training, train_othello

__all__ = ["Training", "train_othello"]

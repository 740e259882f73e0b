"""The verbs. Each raises `UserError` for what the user can fix."""

from studyc.api.arrays import activations
from studyc.api.cleaning import clean
from studyc.api.othello import train_othello
from studyc.api.planning import check, load, plan
from studyc.api.reading import export, figure, report, sql, weights
from studyc.api.running import run
from studyc.api.starting import init, schema

__all__ = [
    "activations",
    "check",
    "clean",
    "export",
    "figure",
    "init",
    "load",
    "plan",
    "report",
    "run",
    "schema",
    "sql",
    "train_othello",
    "weights",
]

"""studyc turns a study file into verdicts on what a language model represents."""

from studyc.api import (
    activations,
    check,
    clean,
    export,
    figure,
    init,
    load,
    plan,
    report,
    run,
    schema,
    sql,
    train_othello,
    weights,
)
from studyc.errors import StepFailure, UserError
from studyc.spec.diagnostics import StudyError

__all__ = [
    "StepFailure",
    "StudyError",
    "UserError",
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

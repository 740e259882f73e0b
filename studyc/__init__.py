"""studyc turns a study file into verdicts on what a language model represents."""

from studyc.api import check, init, plan, report, run, schema, sql, train_othello
from studyc.errors import UserError
from studyc.spec.diagnostics import StudyError

__all__ = [
    "StudyError",
    "UserError",
    "check",
    "init",
    "plan",
    "report",
    "run",
    "schema",
    "sql",
    "train_othello",
]

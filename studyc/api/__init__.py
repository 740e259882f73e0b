"""The verbs. Each raises `UserError` for what the user can fix."""

from studyc.api.othello import train_othello
from studyc.api.planning import check, plan
from studyc.api.reading import report, sql
from studyc.api.running import run
from studyc.api.starting import init, schema

__all__ = ["check", "init", "plan", "report", "run", "schema", "sql", "train_othello"]

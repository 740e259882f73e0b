"""The verbs that need only a run's database."""

from os import PathLike
from pathlib import Path

from studyc.results.database import Result, open_results


def sql(folder: str | PathLike[str], query: str) -> Result:
    """Runs a query that can change nothing and read no other file."""
    with open_results(Path(folder)) as results:
        return results.query(query)


def report(folder: str | PathLike[str]) -> Path:
    """Renders the report from the database alone. Returns its path."""
    from studyc.reporting.page import write_report  # Altair takes a second to import

    return write_report(Path(folder))

"""The command line: data to standard output, progress and errors to standard error."""

from typing import TYPE_CHECKING

from studyc.core.lazy import lazy_names

if TYPE_CHECKING:
    from studyc.cli import output as output
    from studyc.cli import progress as progress
else:
    __getattr__ = lazy_names(__name__, {})

"""The command line: data to standard output, progress and errors to standard error."""

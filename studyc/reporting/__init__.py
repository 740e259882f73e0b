"""The report: SQL in, Altair figures and Jinja tables out."""

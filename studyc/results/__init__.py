"""The DuckDB database: its schema, writing a run, and reading."""

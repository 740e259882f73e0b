"""A module for each stage: it reads artifacts, calls a method, and returns rows."""

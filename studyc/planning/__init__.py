"""Checks a study, resolves its models, and lets each analysis add its steps to a plan."""

"""A folder for each analysis. Its `plugin.py` lists all that it adds."""

"""One module per kind of step: it reads artifacts, calls a method, and returns an artifact.

Importing a step imports no torch; running one may.
"""

"""Keys, the artifact cache, and running a plan. Knows no kind of step by name."""

from studyc.core.lazy import lazy_names

__getattr__ = lazy_names(__name__, {})  # so that `studyc.engine.progress` needs no import

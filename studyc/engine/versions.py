"""What a result depends on beside its study: the code that computes it."""

from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from studyc.engine.keys import sha256

_LIBRARIES = ("studyc", "torch", "transformers", "numpy", "scipy", "scikit-learn", "duckdb")


def versions() -> dict[str, str]:
    return {name: _version(name) for name in _LIBRARIES}


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:  # a clone that runs in place, on a machine that cannot install
        return "not installed"


def fingerprint() -> dict[str, str]:
    """What must be alike on every worker. Two commits of studyc can have one version number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = sha256(*(file.read_text(encoding="utf-8") for file in files))[:8]
    # A build for the CPU and one for CUDA differ only after the plus.
    found = {name: number.partition("+")[0] for name, number in versions().items()}
    return found | {"studyc": f"{found['studyc']} (source {source})"}

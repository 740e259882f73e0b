"""Chooses where a run computes, and says what that needs installed."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

from studyc.engine.pools import LocalPool, Pool
from studyc.engine.progress import Progress
from studyc.errors import UserError
from studyc.models.devices import DeviceMap

_MOST_WORKERS = 256


def open_pool(
    workers: int | None,
    scheduler: str | None,
    wait: float,
    device: str | None,
    device_map: DeviceMap,
    progress: Progress,
) -> AbstractContextManager[Pool]:
    if workers is not None and scheduler is not None:
        raise UserError("`--workers` starts a cluster, and `--scheduler` joins one", "keep one")
    if workers is not None and not 1 <= workers <= _MOST_WORKERS:
        raise UserError(f"`--workers` takes a number from 1 to {_MOST_WORKERS}")
    if (where := workers or scheduler) is None:
        return nullcontext(LocalPool(device, device_map, progress))
    for module in (name for name in ("distributed", "cryptography") if find_spec(name) is None):
        hint = 'install studyc with its extra: in a clone, `pip install ".[cluster]"`'
        raise UserError(f"a run on several workers needs `{module}`", hint)
    from studyc.cluster.pool import cluster_pool

    return cluster_pool(where, wait, device, device_map, progress)

"""Starts a scheduler and worker processes on this machine."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, Security, SpecCluster, Status

from studyc.cluster.worker import RESOURCE
from studyc.models.devices import choose_hardware, visible_gpus

_LOOPBACK = "127.0.0.1"


class _GpuNanny(Nanny):
    """Has the worker's GPUs in its environment from the start.

    Dask sets `env` only after the worker has imported the user's script, which may start CUDA.
    """

    def __init__(self, *arguments: Any, gpus: str, turn: asyncio.Lock, **options: Any) -> None:
        options["env"] = {"CUDA_VISIBLE_DEVICES": gpus}
        super().__init__(*arguments, **options)
        self._gpus, self._turn = gpus, turn

    async def instantiate(self) -> Status:
        async with self._turn:  # all workers are spawned from this one environment
            os.environ["CUDA_VISIBLE_DEVICES"] = self._gpus
            starting = asyncio.ensure_future(super().instantiate())
            while not starting.done() and not (self.process and self.process.pid):
                await asyncio.sleep(0.01)
        return await starting


def share_devices(count: int, device: str, gpus: list[str], *, spread: bool) -> list[str | None]:
    """The GPUs that each worker sees. None for one that runs no models."""
    if device == "cpu":
        return [""] * count
    if device != "cuda":  # one accelerator was named
        return [",".join(gpus), *[None] * (count - 1)]
    shares = [gpus[first::count] if spread else [gpu] for first, gpu in enumerate(gpus[:count])]
    return [*map(",".join, shares), *[None] * (count - len(shares))]


@contextmanager
def local_cluster(count: int, device: str | None, *, spread: bool) -> Iterator[SpecCluster]:
    # Whoever can connect to a scheduler can run code, and a machine with GPUs is often shared.
    shared: dict[str, Any] = {"security": Security.temporary(), "protocol": "tls://"}
    shared |= {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    shares = share_devices(count, choose_hardware(device).device, visible_gpus(), spread=spread)
    turn = asyncio.Lock()
    workers = {
        index: {
            "cls": _GpuNanny,
            "options": {
                **shared,
                "nthreads": max(1, CPU_COUNT // count),
                "memory_limit": 0,  # a worker with a model needs more than its even share
                "resources": {} if gpus is None else {RESOURCE: 1},
                "gpus": gpus or "",
                "turn": turn,
                "silence_logs": logging.CRITICAL,
            },
        }
        for index, gpus in enumerate(shares)
    }
    scheduler = {"cls": Scheduler, "options": shared | {"port": 0}}
    environment = dict(os.environ)
    try:
        with SpecCluster(
            workers, scheduler, security=shared["security"], silence_logs=logging.CRITICAL
        ) as cluster:
            yield cluster
    finally:  # a nanny leaves OMP_NUM_THREADS=1 and the like in its parent's environment
        os.environ.clear()
        os.environ.update(environment)

"""Sorting a cluster's workers into a GPU pool and a CPU pool, as they come and go.

Workers need no tags. One that dask-cuda started, or that has a `GPU` resource, is a GPU worker.
"""

from __future__ import annotations

import math
import time
import uuid
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from distributed import Future, get_worker

from pmg_dask._base.arrays import device_name, gpu_memory
from pmg_dask._base.files import Folder
from pmg_dask.errors import ClusterError, PmgError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters.base import EMULATED, Cluster

_REFRESH_SECONDS = 0.5
_SETTLE_SECONDS = 10


@dataclass(frozen=True)
class Worker:
    """What a worker reported of itself."""

    address: str
    threads: int
    memory: float  # of the device that runs its kernels
    in_gpu_pool: bool
    gpu: bool
    device: str


def inspect_worker(store: str, probe_file: str) -> Worker:
    """Runs on each new worker."""
    worker = get_worker()
    plugins = [type(plugin).__module__ for plugin in worker.plugins.values()]
    resources = worker.state.total_resources
    gpu = "GPU" in resources or any(module.startswith("dask_cuda") for module in plugins)
    if Folder(store).read(probe_file) is None:
        raise ClusterError(
            f"the worker at {worker.address} cannot see the store {store}: "
            "put it on a shared file system or in an object store"
        )
    try:
        memory = gpu_memory() if gpu else worker.memory_manager.memory_limit or math.inf
    except (ImportError, RuntimeError) as error:
        raise ClusterError(
            f"the GPU worker at {worker.address} has no usable GPU: {error}"
        ) from error
    pooled = gpu or EMULATED in resources
    return Worker(worker.address, worker.state.nthreads, memory, pooled, gpu, device_name(gpu))


class Pools:
    """The workers that are up and usable, by what they are used for."""

    def __init__(self, cluster: Cluster, demand: Demand, uses_gpus: bool = True) -> None:
        """Work that `uses_gpus` goes to the GPU pool if there is one, and other work to all."""
        self._cluster, self._demand, self._uses_gpus = cluster, demand, uses_gpus
        self._probes: dict[str, Future[Any]] = {}
        self._refreshed = -math.inf
        self._last_usable = self._last_empty = time.monotonic()
        self._wake_up_task: Future[Any] | None = None
        self.workers: dict[str, Worker] = {}
        self.for_geometry: list[Worker] = []
        self.for_ripser: list[str] = []
        _check_version("the scheduler", _scheduler_version(cluster))

    def refresh(self) -> None:
        """Notice arrivals and losses. Raises if the sweep cannot go on."""
        now = time.monotonic()
        if now - self._refreshed < _REFRESH_SECONDS and self.for_geometry and not self._probes:
            return
        self._refreshed = now
        self._cluster.keep_alive()
        client = self._cluster.client
        if client.status != "running":
            raise ClusterError("the connection to the scheduler was lost")
        live = set(client.nthreads())
        self.workers = {address: w for address, w in self.workers.items() if address in live}
        self._probe(live)
        self._sort()
        if self.for_geometry:
            self._last_usable, self._wake_up_task = now, None
        elif now - self._last_usable > self._cluster.wait:
            kind = "GPU worker" if self._cluster.needs_gpu else "worker"
            raise ClusterError(
                f"no {kind} joined in {self._cluster.wait:g} s: start one, or set a longer wait"
            )
        elif (
            not live and self._wake_up_task is None
        ):  # an adaptive cluster grows only for a waiting task
            self._wake_up_task = client.submit(int, key=f"wake-{uuid.uuid4().hex}")

    def expire(self) -> None:
        """Make the next `refresh` ask the scheduler, as a worker is known to have gone."""
        self._refreshed = -math.inf

    def _probe(self, live: set[str]) -> None:
        client = self._cluster.client
        if new := sorted(live - self.workers.keys() - self._probes.keys()):
            # Asked without the package's own code, which a worker may lack.
            versions = client.run(metadata.version, "pmg-dask", workers=new, on_error="return")
            for address, version in versions.items():
                if isinstance(version, OSError):
                    continue  # it has just gone
                _check_version(f"the worker at {address}", version)
                where = self._demand.folder, self._demand.probe_file
                key = f"inspect-{uuid.uuid4().hex}"
                self._probes[address] = client.submit(
                    inspect_worker, *where, key=key, workers=[address]
                )
        for address, probe in list(self._probes.items()):
            if address not in live:
                del self._probes[address]
            elif probe.done():
                del self._probes[address]
                try:
                    self.workers[address] = probe.result(timeout=10)
                except PmgError:
                    raise
                except Exception as error:
                    if address in client.nthreads():
                        raise ClusterError(f"the worker at {address} failed: {error!r}") from error

    def _sort(self) -> None:
        everyone = list(self.workers.values())
        gpu_pool = [worker for worker in everyone if worker.in_gpu_pool]
        gpus_only = self._uses_gpus and (gpu_pool or self._cluster.needs_gpu)
        candidates = gpu_pool if gpus_only else everyone
        if not everyone:
            self._last_empty = time.monotonic()
        elif self._uses_gpus and self._probes and not self.for_geometry:
            # The other pool may be among the workers that are still being asked.
            candidates = candidates if time.monotonic() - self._last_empty > _SETTLE_SECONDS else []
        self.for_geometry = [w for w in candidates if w.memory >= self._demand.worker_bytes]
        if candidates and not self.for_geometry and not self._probes:
            self._demand.check_fits(max(w.memory for w in candidates), "the largest worker")
        cpu_pool = [worker for worker in everyone if not worker.in_gpu_pool]
        self.for_ripser = [worker.address for worker in cpu_pool or everyone]


def _scheduler_version(cluster: Cluster) -> object:
    try:
        return cluster.client.run_on_scheduler(metadata.version, "pmg-dask")
    except metadata.PackageNotFoundError as error:
        return error


def _check_version(who: str, version: object) -> None:
    if version != (own := metadata.version("pmg-dask")):
        has = f"pmg-dask {version}" if isinstance(version, str) else "no pmg-dask"
        raise ClusterError(f"{who} has {has}, and this is {own}: install the same version there")

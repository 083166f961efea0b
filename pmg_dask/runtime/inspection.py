"""Finding out what a new worker is, and refusing one that cannot do the work."""

import math
import platform
import time
import uuid
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker

from pmg_dask._base.arrays import device_name, gpu_memory
from pmg_dask._base.devices import scratch_limit
from pmg_dask._base.files import Folder
from pmg_dask._base.memory import memory_limit
from pmg_dask.errors import ClusterError, PmgError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime import calls
from pmg_dask.runtime.clusters.base import EMULATED


@dataclass(frozen=True)
class Worker:
    """What a worker reported of itself."""

    address: str
    threads: int
    memory: float  # of the device that runs its kernels
    host_memory: float
    in_gpu_pool: bool
    gpu: bool
    device: str


class Inspection:
    """A worker is asked for its version, and then runs a task. Neither is waited for."""

    def __init__(self, client: Client, address: str, demand: Demand) -> None:
        self._client, self._address, self._demand = client, address, demand
        self._task: Future[Any] | None = None
        self._report: calls.Answer | None = None
        self._version = self._ask_version()
        self.began = time.monotonic()

    @property
    def has_answered(self) -> bool:
        """Whether the scheduler could connect to the worker."""
        return self._task is not None

    def outcome(self) -> Worker | None:
        """None until it is known."""
        if self._task is None and self._version.done():
            try:
                version = self._version.result().get(self._address)
            except OSError:
                version = None
            if version is None or isinstance(version, OSError):
                self._version = self._ask_version()
                return None
            _check_version(f"the worker at {self._address}", version)
            where = self._demand.folder, self._demand.probe_file
            key = f"inspect-{uuid.uuid4().hex}"
            self._task = self._client.submit(_inspect, *where, key=key, workers=[self._address])
        if self._task is not None and self._task.done() and not self._report:
            self._report = calls.fetch(self._task)
        if not self._report or not self._report.done():
            return None
        try:
            return Worker(**self._report.result())
        except PmgError:
            raise
        except KilledWorker, calls.LostResult:
            self._report = None
            return None
        except Exception as error:
            raise ClusterError(f"the worker at {self._address} failed: {error!r}") from error

    def _ask_version(self) -> calls.Answer:
        """Without the package's own code, which a worker may lack."""
        client, here = self._client, [self._address]
        return calls.in_background(
            client,
            lambda: client.run(metadata.version, "pmg-dask", workers=here, on_error="return"),
        )


def check_scheduler(client: Client, sends_code: bool) -> None:
    try:
        version = calls.ask(client, lambda: client.run_on_scheduler(metadata.version, "pmg-dask"))
    except metadata.PackageNotFoundError:
        version = None
    _check_version("the scheduler", version)
    if sends_code:
        python = calls.ask(client, lambda: client.run_on_scheduler(platform.python_version))
        check_python("the scheduler", python)


def check_python(who: str, version: str) -> None:
    """A function of the user's own travels as bytecode, which another Python cannot run."""
    theirs, own = (".".join(each.split(".")[:2]) for each in (version, platform.python_version()))
    if theirs and theirs != own:
        raise ClusterError(
            f"{who} has Python {theirs}, and this is {own}: a measure or model of your own needs "
            "the same version on both sides"
        )


def _check_version(who: str, version: object) -> None:
    if version != (own := metadata.version("pmg-dask")):
        has = f"pmg-dask {version}" if isinstance(version, str) else "no pmg-dask"
        raise ClusterError(f"{who} has {has}, and this is {own}: install the same version there")


def _inspect(store: str, probe_file: str) -> dict[str, Any]:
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
    host = min(worker.memory_manager.memory_limit or math.inf, memory_limit())
    try:
        memory = gpu_memory() if gpu else host
    except (ImportError, RuntimeError) as error:
        raise ClusterError(
            f"the GPU worker at {worker.address} has no usable GPU: {error}"
        ) from error
    pooled, threads = gpu or EMULATED in resources, worker.state.nthreads
    if gpu:  # each thread may be launching a kernel
        memory -= min(threads * scratch_limit(int(memory)), memory / 2)
    return vars(Worker(worker.address, threads, memory, host, pooled, gpu, device_name(gpu)))

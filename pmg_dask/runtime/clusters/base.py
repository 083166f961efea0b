"""What every kind of cluster has in common."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security

from pmg_dask._base.console import counted
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import tls_errors
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import GpuPool, Pool

LOOPBACK = "127.0.0.1"
GPU_THREADS = 3
"""Threads of a GPU worker, so that reading and copying overlap with kernels."""

EMULATED = "emulated-gpu"
"""The resource of a worker that stands in for a GPU worker."""

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Dask has malloc return memory at once, and each class would then fault it in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    # A worker that paused for memory which it cannot free would stall the sweep for good.
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
    "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1",
}
PRIVATE_WORKER = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
"""A worker serves HTTP even without a dashboard, on every interface unless told otherwise."""


@dataclass(frozen=True)
class Cluster:
    """A cluster that is up, of whatever kind."""

    client: Client
    description: str
    dashboard: str
    wait: float  # seconds without a usable worker after which the sweep gives up
    needs_gpu: bool = False  # then geometry waits for GPU workers, and never goes to the others
    keep_alive: Callable[[], None] = lambda: None  # called regularly; raises if workers never come
    notices: Notices = field(default_factory=Notices)


@dataclass(frozen=True)
class WorkerCommand:
    """How one job or pod starts its workers."""

    module: str
    processes: int
    threads: int
    options: tuple[str, ...] = ()

    @classmethod
    def of(cls, pool: Pool) -> WorkerCommand:
        plain = "distributed.cli.dask_worker"
        if not isinstance(pool, GpuPool):
            return cls(plain, pool.cores, 1)
        if pool.emulate:
            return cls(plain, pool.gpus, 1, ("--resources", f"{EMULATED}=1"))
        return cls("dask_cuda.cli", pool.gpus, GPU_THREADS)

    def arguments(self, scheduler: str, memory: int) -> list[str]:
        # dask-cuda starts a process for each GPU that it sees, and has no option for it.
        count = [] if self.module == "dask_cuda.cli" else ["--nworkers", str(self.processes)]
        sizes = ["--nthreads", str(self.threads), "--memory-limit", str(memory // self.processes)]
        return ["-m", self.module, scheduler, *count, *sizes, *self.options, *PRIVATE_WORKER]


@contextmanager
def scheduler(dashboard: str | None, **options: Any) -> Iterator[Client]:
    """A scheduler in this process, with no workers yet."""
    # It would report the workers that we stop, with a traceback, after the silence below has ended.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    # The driver decides what to do about a task whose worker died, so it should hear at once.
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Port \d+ is already in use")
        cluster: Any = LocalCluster(
            n_workers=0,
            dashboard_address=dashboard or f"{LOOPBACK}:8787",
            silence_logs=logging.CRITICAL,
            **options,
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        try:
            yield client
        finally:
            # Dask's close cancels each attempt to reach a worker. If one is being cancelled
            # already, that raises, and the scheduler keeps its port until the process ends.
            cluster.loop.add_callback(cluster.scheduler.rpc._connecting.clear)


@contextmanager
def watching(look: Callable[[], None], seconds: float) -> Iterator[Callable[[], None]]:
    """Call `look` again and again on a thread, since a queue may be slow to answer.

    What this gives is a cluster's `keep_alive`, which raises what `look` has raised.
    """
    ended, errors = threading.Event(), list[Exception]()

    def watch() -> None:
        try:
            while not ended.wait(seconds):
                look()
        except Exception as error:
            errors.append(error)

    def keep_alive() -> None:
        if errors:
            raise errors[0]

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield keep_alive
    finally:
        ended.set()
        thread.join()


def address_of(client: Any) -> str:
    return str(client.scheduler.address)


def dashboard_link(client: Client, dashboard: str | None) -> str:
    """Dask's own link names the scheduler's host, even when the dashboard is on loopback."""
    host = (dashboard or LOOPBACK).partition(":")[0]
    port = client.scheduler_info()["services"]["dashboard"]
    return str(client.dashboard_link) if host == "0.0.0.0" else f"http://{host}:{port}/status"


def new_keys() -> tuple[Security, dict[str, str]]:
    """TLS credentials for one sweep, and the same as the contents of PEM files."""
    tls_errors.dask_setup()
    security = Security.temporary()
    return security, {"cert.pem": security.tls_ca_file, "key.pem": security.tls_worker_key}


def tls_options(folder: str) -> list[str]:
    """Point a scheduler or worker at the files of `new_keys`."""
    cert, key = f"{folder}/cert.pem", f"{folder}/key.pem"
    files = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
    return ["--preload", tls_errors.__name__, "--protocol", "tls", *files]


def describe_pools(pools: Mapping[str, Pool], demand: Demand) -> str:
    """The pools in words. Refuses a class that their workers would have to take and cannot."""
    for name, pool in pools.items():
        each = pool.memory / WorkerCommand.of(pool).processes
        if isinstance(pool, GpuPool) and not pool.emulate:
            demand.check_host(each, "each GPU worker, beside its GPU,")
        elif name == "gpu" or "gpu" not in pools:
            demand.check_fits(each, f"each {name.upper()} worker")
    counts = {name: pool.count * WorkerCommand.of(pool).processes for name, pool in pools.items()}
    return " and ".join(counted(n, f"{name.upper()} worker") for name, n in counts.items())


def driver_arguments(demand: Demand, out: str, config: str) -> list[str]:
    """What Python is given to run the sweep as a job."""
    return ["-m", "pmg_dask", "run", demand.folder, "--out", out, "--config", config]

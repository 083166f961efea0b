"""A cluster on this machine, which listens on loopback only.

Workers start as commands rather than through multiprocessing, so the caller's script needs no
`__main__` guard, and CUDA never starts in its process.
"""

import importlib.util
import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from dask.system import CPU_COUNT
from distributed.diagnostics import nvml

from pmg_dask._base.console import counted
from pmg_dask._base.extras import require
from pmg_dask._base.memory import memory_limit
from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters.base import (
    LOOPBACK,
    WORKER_ENVIRONMENT,
    Cluster,
    WorkerCommand,
    address_of,
    dashboard_link,
    scheduler,
)
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import ClusterSettings, GpuPool, Pool


def check(settings: ClusterSettings) -> None:
    count_gpus(settings)


def describe(settings: ClusterSettings, demand: Demand) -> str:
    gpus, cpus = size(settings, demand)
    workers = counted(cpus, "CPU worker")
    if gpus:
        return f"this machine, with {counted(gpus, 'GPU')} (dask-cuda) and {workers}"
    return f"this machine, with {workers} and no GPU"


def count_gpus(settings: ClusterSettings) -> int:
    """The GPUs that dask-cuda would use. NVML answers without starting CUDA."""
    if settings.cluster == "local":
        return 0
    asked = settings.cluster == "cuda" or settings.needs_gpu
    if asked:
        require("cuda12 or cuda13", "cupy", "dask_cuda", error=ClusterError)
    elif not all(map(importlib.util.find_spec, ["cupy", "dask_cuda"])):
        return 0
    count = int(nvml.device_get_count())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and count:
        count = len([name for name in visible.split(",") if name.strip() not in ("", "-1")])
    if asked and not count:
        raise ClusterError("a GPU was asked for, and none is visible: use --cluster local")
    return count


def size(settings: ClusterSettings, demand: Demand) -> tuple[int, int]:
    """How many GPU workers and CPU workers to start."""
    gpus = count_gpus(settings)
    demand.check_fits(memory_limit(), "this machine")
    if gpus:
        demand.check_host(memory_limit() / gpus, "each GPU's share of this machine")
    if not demand.tasks:
        return gpus, 0
    useful = min(demand.tasks, math.ceil(demand.seconds / (8 if gpus else 1)))
    fitting = memory_limit() // demand.worker_bytes
    if gpus:
        fitting = memory_limit() // demand.host_bytes - gpus
    return gpus, settings.workers or max(1, min(CPU_COUNT - 2 * gpus, useful, fitting))


@contextmanager
def start(settings: ClusterSettings, demand: Demand, notices: Notices) -> Iterator[Cluster]:
    description = describe(settings, demand)
    gpus, cpus = size(settings, demand)
    pools = [Pool(cores=cpus), *([GpuPool(gpus=gpus)] if gpus else [])]
    threads = 1 if gpus or settings.workers else max(1, CPU_COUNT // cpus)
    environment = os.environ | WORKER_ENVIRONMENT
    environment |= {name: str(threads) for name in WORKER_ENVIRONMENT if "NUM_THREADS" in name}
    with ExitStack() as stack:
        client = stack.enter_context(scheduler(settings.dashboard, host=LOOPBACK))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pmg-")))
        log = stack.enter_context((folder / "workers.log").open("w"))
        processes = []
        for pool in pools:
            arguments = WorkerCommand.of(pool).arguments(address_of(client), memory_limit())
            arguments += ["--host", LOOPBACK, "--local-directory", str(folder)]
            process = subprocess.Popen(
                [sys.executable, "-P", *arguments, "--death-timeout", "30"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is the driver's to handle
            )
            stack.callback(_stop, process)
            processes.append(process)

        def keep_alive() -> None:
            if any(process.poll() is not None for process in processes):
                last = Path(log.name).read_text(errors="replace").strip().rpartition("\n")[2]
                raise ClusterError(f"the workers on this machine stopped: {last}")

        link = dashboard_link(client, settings.dashboard)
        yield Cluster(client, description, link, settings.wait, bool(gpus), keep_alive, notices)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Workers hold nothing that is worth a slow goodbye."""
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            for child in [*psutil.Process(process.pid).children(recursive=True), process]:
                child.kill()
    process.wait()

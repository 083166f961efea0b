import sys
from contextlib import ExitStack

import pytest
from distributed import Client, LocalCluster

import pmg_dask as pmg
from pmg_dask.runtime.clusters.base import PRIVATE_WORKER
from tests.helpers import process, small_run
from tests.runtime.watching import running


@pytest.fixture(scope="session")
def long_store(tmp_path_factory):
    """Enough work, a few seconds of it, for something to go wrong midway."""
    path = tmp_path_factory.mktemp("long") / "store.zarr"
    for seed in range(16):
        pmg.add_run(path, **small_run(seed, sizes=(400,) * 25, p=24), seed=seed)
    return path


@pytest.fixture(scope="session")
def undisturbed(long_store):
    process("run", long_store, "--out", long_store.parent / "r", "--cluster", "local")
    return pmg.open_results(long_store.parent / "r")


@pytest.fixture
def hasty(monkeypatch):
    """A driver in this process gives up on things in seconds, where it would take a minute."""
    shorter = {
        "workers._SILENT_SECONDS": 4,
        "workers._LOST_SECONDS": 8,
        "notices._LASTING_SECONDS": 0,
        "driver._LONG_SECONDS": 1,
        "long_jobs._FROZEN_SECONDS": 6,
        "clusters.slurm_jobs._LEAST_POLL_SECONDS": 1,
        "clusters.kube_pods._FAULT_SECONDS": 3,
        "clusters.kubernetes._WATCH_SECONDS": 0.5,
    }
    for name, seconds in shorter.items():
        monkeypatch.setattr(f"pmg_dask.runtime.{name}", seconds)


@pytest.fixture
def bare():
    """A scheduler, and a function that starts a worker for it as a user would."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, **loopback))
        client = stack.enter_context(Client(cluster, set_as_default=False))

        def add_worker(*options, module="distributed.cli.dask_worker", **kwargs):
            words = [sys.executable, "-m", module, cluster.scheduler_address, *PRIVATE_WORKER]
            words += ["--host", "127.0.0.1", "--nthreads", 1, *options]
            before = set(client.nthreads())
            stack.enter_context(running(words, **kwargs))
            client.wait_for_workers(len(before) + 1, timeout=60)
            (address,) = set(client.nthreads()) - before
            return address

        yield client, add_worker

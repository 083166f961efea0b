"""Clusters that the user started, the plan, and the dashboard."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from distributed import get_task_stream

import pmg_dask as pmg
from pmg_dask.runtime import workers
from pmg_dask.runtime.clusters import local
from pmg_dask.runtime.clusters.base import EMULATED
from tests.helpers import assert_same, command, refused, small_run

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.mark.parametrize("kind", ["emulated", pytest.param("dask-cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_each_pool_gets_its_own_tasks(request, bare, long_store, undisturbed, tmp_path, kind):
    client, add_worker = bare
    if kind == "dask-cuda":
        request.getfixturevalue("dask_cuda")
        gpu = add_worker(module="dask_cuda.cli")
    else:
        gpu = add_worker("--resources", f"{EMULATED}=1")
    cpu = add_worker()
    with get_task_stream(client) as stream:
        found = pmg.sweep(long_store, tmp_path / "r", client, progress=False)
    assert_same(found, undisturbed, 1e-4)
    spans = {}
    for task in stream.data:
        (span,) = [each for each in task["startstops"] if each["action"] == "compute"]
        spans.setdefault(
            (task["key"].removeprefix("cpu-").partition("-")[0], task["worker"]), []
        ).append(span)
    worked = {place for place in spans if place[0] not in ("inspect", "screening", "compare")}
    assert worked == {("neighbours", gpu), ("read", gpu), ("geometry", gpu), ("ripser", cpu)}
    first_ripser = min(span["start"] for span in spans["ripser", cpu])
    assert first_ripser < max(span["stop"] for span in spans["geometry", gpu])
    moved = sum(each["total"] for each in client.run(_received).values() for each in each)
    assert moved < 400 * 400 * 24 * 4  # less than even these narrow embeddings


def _received(dask_worker):
    return list(dask_worker.transfer_incoming_log)


@pytest.mark.gpu
def test_cuda_never_starts_in_the_callers_process(dask_cuda, store, tmp_path):
    script = (
        "import ctypes, sys, pmg_dask as pmg;"
        "assert 'CuPy' in pmg.sweep(*sys.argv[1:]).attrs['devices'];"
        "count = ctypes.byref(ctypes.c_int());"
        "assert ctypes.CDLL('libcuda.so.1').cuDeviceGetCount(count) == 3"  # not initialised
    )
    subprocess.run([sys.executable, "-c", script, store, tmp_path / "r"], check=True)


def test_a_gpu_pool_alone_runs_ripser_too(bare, store, tmp_path):
    client, add_worker = bare
    add_worker("--resources", f"{EMULATED}=1")
    assert (pmg.sweep(store, tmp_path / "r", client, progress=False).status == "done").all()


def test_a_scheduler_file(client, store, tmp_path):
    file = tmp_path / "scheduler.json"
    common = "run", store, "--out", tmp_path / "r", "--cluster", file
    assert "does not exist" in refused(*common)
    file.write_text(json.dumps({"address": client.scheduler.address}))
    assert "24 cells: 24 done" in command(*common).err


def test_a_scheduler_that_is_not_there(store, tmp_path):
    (tmp_path / "sweep.toml").write_text("wait = 1")
    options = "--cluster", "tcp://127.0.0.1:1", "--config", tmp_path / "sweep.toml"
    assert "cannot reach a scheduler" in refused("run", store, "--out", tmp_path / "r", *options)


def test_a_cluster_without_workers(bare, store, tmp_path):
    with pytest.raises(pmg.ClusterError, match="no worker joined in 1 s"):
        pmg.sweep(store, tmp_path / "r", bare[0], progress=False, wait=1)


def test_a_store_that_workers_cannot_see(bare, tmp_path):
    client, add_worker = bare
    add_worker("--no-nanny")
    pmg.add_run(f"memory://{tmp_path.name}", **small_run())
    with pytest.raises(pmg.ClusterError, match="cannot see the store"):
        pmg.sweep(f"memory://{tmp_path.name}", tmp_path / "r", client, progress=False)


def test_a_worker_with_another_version(bare, store, tmp_path):
    client, add_worker = bare
    (tmp_path / "pmg_dask-9.9.dist-info").mkdir()
    (tmp_path / "pmg_dask-9.9.dist-info" / "METADATA").write_text("Name: pmg-dask\nVersion: 9.9\n")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    add_worker("--no-nanny", env=os.environ | {"PYTHONPATH": path})
    with pytest.raises(pmg.ClusterError, match=r"has pmg-dask 9\.9"):
        pmg.sweep(store, tmp_path / "r", client, progress=False)


def test_gpus_asked_for_where_there_are_none(bare, store, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    line = refused("run", store, "--out", tmp_path / "r", "--cluster", "cuda")
    assert "none is visible" in line or "cuda12 or cuda13 extra" in line
    client, add_worker = bare
    add_worker("--no-nanny", "--resources", "GPU=1")
    with pytest.raises(pmg.ClusterError, match="has no usable GPU"):
        pmg.sweep(store, tmp_path / "r", client, progress=False)


def test_classes_past_a_limit_are_refused_before_starting(client, tmp_path, monkeypatch, computed):
    x = np.random.default_rng(0).random((30_001, 3), "f4")
    pmg.add_run(tmp_path / "s", x, ["huge"] * len(x))
    common = "run", tmp_path / "s", "--out", tmp_path / "r"
    line = refused(*common)
    assert "class 'huge' of model=model seed=0 has 30,001 points" in line
    assert "--sample-size" in line

    monkeypatch.setattr(local, "memory_limit", lambda: 2**30)
    line = refused(*common, "--sample-size", 20_000, "--cluster", "local")
    assert "class 'huge' of model=model seed=0, with 20,000 points, needs about" in line
    inspect = workers.Pools._sort

    def cramped(self):
        self.workers = {key: replace(each, memory=2**30) for key, each in self.workers.items()}
        inspect(self)

    monkeypatch.setattr(workers.Pools, "_sort", cramped)
    common += "--cluster", client.scheduler.address
    assert "the largest worker has 1.0 GiB" in refused(*common, "--sample-size", 20_000)
    assert not computed
    assert "seeded samples" in command(*common, "--sample-size", 100).err
    assert len(computed) == 5


def test_a_dry_run_shows_the_plan_and_writes_nothing(store, tmp_path):
    result = command("run", store, "--out", tmp_path / "r", "--dry-run", "--seeds", "1")
    assert "12 of 12 cells to compute on this machine" in result.out
    assert "50 × 12" in result.out
    assert "Memory: about" in result.out
    assert "Time: roughly" in result.out
    assert not (tmp_path / "r").exists()

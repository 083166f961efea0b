"""Whole sweeps through the GPU path, on a worker with a `GPU` resource, real or simulated."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream

import pmg_dask as pmg
from tests import simulator
from tests.diagnosis.helpers import classifier
from tests.helpers import FLOAT32_ROUNDING, assert_same, command, small_run

pytestmark = pytest.mark.gpu


@pytest.fixture
def add_gpu_worker(bare, cupy, pytestconfig):
    options = simulator.PRELOAD if pytestconfig.getoption("--simulate-gpu") else ()
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    environment |= {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    return lambda *more: bare[1]("--resources", "GPU=1", *options, *more, env=environment)


def test_a_sweep_from_store_to_dataset(bare, add_gpu_worker, client, tmp_path, monkeypatch):
    for seed, split in enumerate(["train", "test"]):
        x, labels, logits = classifier(60, seed, classes=5)
        wide = np.hstack([x, np.random.default_rng(seed).normal(size=(300, 100)) / 5])
        pmg.add_run(tmp_path / "s", wide.astype("f2"), labels, logits, split=split)
    expected = pmg.sweep(tmp_path / "s", tmp_path / "cpu", client, progress=False)

    own, add_worker = bare
    gpu, cpu = add_gpu_worker("--nthreads", 3), add_worker()
    monkeypatch.setattr("pmg_dask.plan.knn_tiles.TILE_SECONDS", 1e-6)
    with get_task_stream(own) as stream:
        results = pmg.sweep(tmp_path / "s", tmp_path / "gpu", own, progress=False)
    assert_same(results, expected, FLOAT32_ROUNDING)
    assert "CuPy" in results.attrs["devices"]
    tasks = {(task["key"].rpartition("-")[0], task["worker"]) for task in stream.data}
    anywhere = "inspect", "screening", "compare"
    assert {task for task in tasks if not task[0].startswith(anywhere)} == {
        *((name, gpu) for name in ("queries", "neighbours", "read", "geometry")),
        ("cpu-ripser", cpu),
    }


def test_the_main_job_on_real_classes(bare, add_gpu_worker, client, data, tmp_path, pytestconfig):
    """The simulator takes six classes, among them two pairs of rivals, and a GPU takes all."""
    files = []
    for split in "train", "test":
        with np.load(data / "pairs" / f"resnet_0_{split}.npz") as saved:
            arrays = dict(saved)
        if pytestconfig.getoption("--simulate-gpu"):
            few = ["otter", "seal", "boy", "girl", "apple", "road"]
            kept = np.isin(arrays["class_names"][arrays["labels"]], few)
            arrays |= {name: arrays[name][kept] for name in ("embeddings", "labels", "predictions")}
        files.append(tmp_path / f"resnet_0_{split}.npz")
        np.savez(files[-1], **arrays)
    own, add_worker = bare
    add_gpu_worker(), add_worker()
    for name, where in ("cpu", client), ("gpu", own):
        done = command(
            "run", *files, "--out", tmp_path / name, "--cluster", where.scheduler.address
        )
        assert done.code == 0, done.err
    on_cpu, on_gpu = (pmg.open_results(tmp_path / name) for name in ("cpu", "gpu"))
    assert "CuPy" in on_gpu.attrs["devices"]
    assert_same(on_gpu, on_cpu, FLOAT32_ROUNDING)
    np.testing.assert_array_equal(on_gpu.purity, on_cpu.purity)
    pd.testing.assert_frame_equal(pmg.table(on_gpu, "rows"), pmg.table(on_cpu, "rows"))
    pd.testing.assert_frame_equal(pmg.diagnose(on_gpu), pmg.diagnose(on_cpu))


FAULTY = """
import cupy
from pmg_dask.geometry import distances

def faulty(x):
    if x[0, 0] == 666:  # a launch for more clouds than there are
        distances._find_ties(2, cupy.zeros((1, 64, 64)), cupy.ones(1, int), cupy.zeros(1, int))
    return float(cupy.asarray(x).sum())
"""


@pytest.fixture
def faulty_sweep(bare, simulated, tmp_path, hasty):
    run = small_run()
    run["embeddings"][run["labels"] == 1, 0] = 666
    pmg.add_run(tmp_path / "s", **run)
    (tmp_path / "mine.py").write_text(FAULTY)
    measures = f"{tmp_path}/mine.py:faulty"
    return lambda: pmg.sweep(tmp_path / "s", tmp_path / "r", bare[0], measures=measures)


def test_a_worker_is_restarted_after_a_fault_that_lasts(add_gpu_worker, faulty_sweep):
    add_gpu_worker()
    results = faulty_sweep()
    assert results.status.values.ravel().tolist() == ["done", "failed", *["done"] * 4]
    assert "it ruined its GPU worker each time" in results.reason.values.flat[1]


def test_one_that_cannot_be_restarted_is_named(add_gpu_worker, faulty_sweep):
    add_gpu_worker("--no-nanny")
    with pytest.raises(pmg.ClusterError, match="has lost its GPU, and has no nanny"):
        faulty_sweep()

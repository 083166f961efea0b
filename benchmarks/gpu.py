"""One GPU: single clouds, the search of a whole run, and sweeps."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np
from dask.system import CPU_COUNT

import pmg_dask as pmg
from benchmarks import peers
from benchmarks.common import (
    ONLY_PER_CLASS,
    PMG,
    classes,
    fill_store,
    many_classes,
    process,
    show,
    synthetic,
    timed,
)
from benchmarks.sweeps import sweep_seconds, warm_cluster


def gpu(quick):
    rows = [*clouds(), *searches(quick)]
    cupy.get_default_memory_pool().free_all_blocks()
    rows += sweeps()
    for row in rows:
        row["ratio"] = row.get("peer", np.nan) / row["seconds"]
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    show(f"{name} and {CPU_COUNT} cores", rows)


def clouds():
    import torch
    from torchid.estimators import TLE

    x = classes(5000, 512, 1)[1][0]
    pmg.diagram(cupy.asarray(x))
    ours, bars = timed(lambda: pmg.diagram(cupy.asarray(x)))
    theirs, expected = timed(peers.redzed, x)
    assert peers.same_bars(bars, expected)
    yield {"work": "H1 of 5000 × 512, beside RedZeD", "seconds": ours, "peer": theirs}

    x = synthetic(20_000, 768, xp=cupy).astype("f4")
    tensor = torch.from_dlpack(x)
    pmg.measure(x, "tle"), TLE().fit(tensor)
    ours, found = timed(pmg.measure, x, "tle")
    theirs, expected = timed(TLE().fit, tensor)
    np.testing.assert_allclose(found["tle"], expected.dimension_, rtol=1e-3)
    yield {"work": "tle of 20,000 × 768, beside torchid", "seconds": ours, "peer": theirs}


def searches(quick):
    """Runs of 1,000 made-up classes. A hundred rows' neighbours are checked in float64."""
    pmg.neighbours(synthetic(40_000, 128, xp=cupy), 10)
    for n, p in (1000, 128), (1280, 2048):
        x = cupy.concatenate([synthetic(n, p, i, cupy) for i in range(100 if quick else 1000)])
        x = x[cupy.random.RandomState(0).permutation(len(x))]
        seconds, distances = timed(lambda x=x: pmg.neighbours(x, 10)[1].get())
        some = x[:100].astype("f8")
        squared = cupy.hstack([_squared(some, x[i : i + 50_000]) for i in range(0, len(x), 50_000)])
        expected = cupy.sort(squared, axis=1)[:, 1:11].get()
        np.testing.assert_allclose(distances[:100] ** 2, expected, rtol=1e-9)
        yield {"work": f"10 neighbours of all {len(x):,} × {p:,}", "seconds": seconds}


def _squared(a, b):
    b = b.astype("f8")
    return (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T


def sweeps():
    """Classes of 500 × 512, beside the best stack on every core."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = fill_store(folder / "small", 1, 10, 100, 500, 512)
        large = fill_store(folder / "large", 7, 10, 100, 500, 512)
        with warm_cluster(folder, "cuda", max(1, CPU_COUNT - 2), small) as client:
            runs = [sweep_seconds(folder, small, client) for _ in range(3)]
            study, _ = sweep_seconds(folder, large, client)
        words = [*PMG, "run", large, "--out", folder / "r", "--cluster", "cuda", *ONLY_PER_CLASS]
        command = process(words)[0]
    ours, found = np.median([seconds for seconds, _ in runs]), runs[0][1]
    each = [x for i in range(10) for x in many_classes(500, 512, 100, i)[0].reshape(100, 500, -1)]
    with multiprocessing.get_context("spawn").Pool(CPU_COUNT) as pool:
        pool.map(peers.best_stack, each[: 4 * CPU_COUNT], 1)
        start = time.perf_counter()
        expected = pool.map(peers.best_stack, each, 4)
        theirs = time.perf_counter() - start
    cells = found[list(expected[0])].to_dataframe().to_dict("records")
    assert all(map(peers.same_measures, cells, expected, strict=True))
    return [
        {"work": "1,000 classes, cluster up", "seconds": ours, "peer": theirs},
        {"work": "7,000 classes, cluster up", "seconds": study},
        {"work": "7,000 classes by `pmg run`", "seconds": command},
    ]

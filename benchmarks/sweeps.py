"""Sweeps on a cluster that is already up: scaling, overhead, and the GPU."""

import multiprocessing
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from distributed import get_task_stream

import pmg_dask as pmg
from benchmarks import peers
from benchmarks.common import (
    ONLY_PER_CLASS,
    PER_CLASS,
    PMG,
    classes,
    fill_store,
    many_classes,
    process,
    show,
    synthetic,
    timed,
)
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import local
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import ClusterSettings


@contextmanager
def warm_cluster(folder, kind, workers, store):
    """The cluster that `pmg run` would start, after a first sweep has loaded its kernels."""
    settings = ClusterSettings(cluster=kind, workers=workers, dashboard="127.0.0.1:0")
    with local.start(settings, Demand(str(store), tasks=1), Notices()) as cluster:
        cluster.client.wait_for_workers(workers + (kind == "cuda"))
        sweep_seconds(folder, store, cluster.client)
        yield cluster.client


def sweep_seconds(folder, store, client):
    out = tempfile.mkdtemp(dir=folder)
    seconds, found = timed(
        lambda: pmg.sweep(store, out, client, measures=PER_CLASS, progress=False), patience=0
    )
    assert (found.status == "done").all()
    return seconds, found


def scaling(quick):
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        first = fill_store(folder / "first", 1, 1, 20 * CPU_COUNT, 500, 512)
        for workers in sorted({1, 2, CPU_COUNT // 2, CPU_COUNT} - {0}):
            store = fill_store(folder / f"s{workers}", workers, 2 if quick else 5, 100, 500, 512)
            with (
                warm_cluster(folder, "local", workers, first) as client,
                get_task_stream(client) as stream,
            ):
                seconds, found = sweep_seconds(folder, store, client)
            spans = [span for task in stream.data for span in task["startstops"]]
            busy = sum(
                span["stop"] - span["start"] for span in spans if span["action"] == "compute"
            )
            rate = found.status.size / seconds
            rows.append({"workers": workers, "cells": found.status.size, "cells a second": rate})
            rows[-1]["of N × one worker"] = rate / workers / rows[0]["cells a second"]
            rows[-1]["% outside tasks"] = 100 * (1 - busy / (workers * seconds))
        show("Classes of 500 × 512 on CPU workers", rows)


def overhead(quick):
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        for count in [10, 100] if quick else [10, 100, 1000]:
            store, out = (
                fill_store(folder / f"s{count}", 7, 10, count, 40, 16),
                folder / f"r{count}",
            )
            words = [*PMG, "run", store, "--out", out, "--cluster", "local", *ONLY_PER_CLASS]
            (seconds, peak, _), cells = process(words), 70 * count
            rows.append({"cells": cells, "ms a cell": 1e3 * seconds / cells, "driver MB": peak})
            rows[-1] |= {
                "record files": len(list(out.glob("cells/*"))),
                "rerun s": process(words)[0],
            }
        show("Small cells (40 × 16) through `pmg run`", rows)


def gpu(quick):
    import cupy

    x = classes(5000, 512, 1)[1][0]
    pmg.diagram(cupy.asarray(x))
    (ours, bars), (theirs, expected) = (
        timed(lambda: pmg.diagram(cupy.asarray(x))),
        timed(peers.redzed, x),
    )
    assert peers.same_bars(bars, expected)
    rows = [{"work": "H1 of 5000 × 512", "seconds": ours, "peer": theirs, "ratio": theirs / ours}]
    wide = cupy.asarray(synthetic(20_000, 768))
    rows.append({"work": "tle of 20,000 × 768", "seconds": timed(pmg.measure, wide, "tle")[0]})
    run = cupy.concatenate(
        [cupy.asarray(synthetic(20_000, 2048, i)) for i in range(4 if quick else 64)]
    )
    seconds, _ = timed(lambda: pmg.neighbours(run, 10)[0].get())
    rows.append({"work": f"neighbours of {len(run):,} × 2,048", "seconds": seconds})
    wide = run = None
    cupy.get_default_memory_pool().free_all_blocks()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = fill_store(folder / "small", 1, 10, 100, 500, 512)
        large = fill_store(folder / "large", 7, 10, 100, 500, 512)
        with warm_cluster(folder, "cuda", max(1, CPU_COUNT - 2), small) as client:
            runs = [sweep_seconds(folder, small, client) for _ in range(3)]
            study, _ = sweep_seconds(folder, large, client)
        ours, found = np.median([seconds for seconds, _ in runs]), runs[0][1]
        clouds = [
            x for i in range(10) for x in many_classes(500, 512, 100, i)[0].reshape(100, 500, -1)
        ]
        with multiprocessing.get_context("spawn").Pool(CPU_COUNT) as pool:
            pool.map(peers.best_stack, clouds[: 4 * CPU_COUNT], 1)
            start = time.perf_counter()
            expected = pool.map(peers.best_stack, clouds, 4)
            theirs = time.perf_counter() - start
        cells = found[list(expected[0])].to_dataframe().to_dict("records")
        assert all(map(peers.same_measures, cells, expected))
        rows.append(
            {"work": "1,000 classes", "seconds": ours, "peer": theirs, "ratio": theirs / ours}
        )
        rows.append({"work": "7,000 classes", "seconds": study})
        command = process(
            [*PMG, "run", large, "--out", folder / "r", "--cluster", "cuda", *ONLY_PER_CLASS]
        )[0]
        rows.append({"work": "7,000 classes by `pmg run`, from start to end", "seconds": command})
    show(f"{found.attrs['devices']} and {CPU_COUNT} cores; classes of 500 × 512", rows)

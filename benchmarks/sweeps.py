"""Sweeps on a cluster that is already up: scaling and overhead."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from dask.system import CPU_COUNT
from distributed import get_task_stream

import pmg_dask as pmg
from benchmarks.common import (
    ONLY_PER_CLASS,
    PER_CLASS,
    PMG,
    fill_store,
    process,
    show,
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

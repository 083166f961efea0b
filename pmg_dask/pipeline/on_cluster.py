"""The executor of a sweep: a Dask cluster, with progress shown."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress

from rich.console import Console

from pmg_dask._base.console import counted
from pmg_dask.errors import explain
from pmg_dask.pipeline.loop import Arrivals, Workload
from pmg_dask.pipeline.progress import Monitor
from pmg_dask.plan.cost import AnyWork
from pmg_dask.plan.jobs import RunWork
from pmg_dask.plan.tasks import Work
from pmg_dask.results.tally import ScreeningTally, Tally
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.dashboard import LivePage
from pmg_dask.runtime.driver import Driver
from pmg_dask.runtime.stages import CellStages, RunStages, Stages
from pmg_dask.store.embeddings import Store


def run_on(cluster: Cluster, workload: Workload, store: str, out: str, console: Console) -> None:
    """Compute a workload. However that ends, its page says so."""
    page = LivePage(cluster.client, out)

    def show(html: str, state: str) -> None:
        if cluster.client.status == "running":  # the driver reports a lost scheduler
            with suppress(OSError):
                page.show(html, state)

    monitor = Monitor(workload, page.name, console, show)
    try:
        console.print(f"Running on {cluster.description}.")
        for line in page.directions(cluster.dashboard):
            console.print(line)
        workload.run(_OnCluster(cluster, store, monitor))
    except KeyboardInterrupt:
        monitor.end("stopped")
        console.print("Stopped. Finished cells are saved: run it again to do the rest.")
        raise
    except Exception as error:
        monitor.end("failed", explain(error))
        raise
    monitor.end("finished")


class _OnCluster:
    """Computes on the workers of a cluster that is already up, which read the store themselves."""

    def __init__(self, cluster: Cluster, store: str, monitor: Monitor) -> None:
        self._cluster, self._store, self._monitor = cluster, store, monitor
        self.source = Store(store)

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        screens = isinstance(tally, ScreeningTally)
        stage = f"{doing} {len(works):,} of {len(tally.cells):,} cells."
        self._monitor.begin(stage, works, "cells", is_prelude=screens)
        prefix = "screening-" if screens else ""
        return self._drive(works, CellStages(self._store, tally.plan.recipe, prefix))

    def compute_runs(self, works: Sequence[RunWork], tally: Tally) -> Arrivals:
        runs = counted(len({tuple(work.axes.items()) for work in works}), "run")
        self._monitor.begin(f"Comparing the classes of {runs}.", works, "tiles", is_prelude=True)
        return self._drive(works, RunStages(self._store, tally.plan.recipe))

    def _drive(self, works: Sequence[AnyWork], stages: Stages) -> Arrivals:
        driver = Driver(self._cluster, self._store, works, stages)
        with closing(driver.run()) as ticks:
            for by_device in ticks:
                yield from by_device.items()
                self._monitor.update(driver.left)

"""The executor of a sweep: a Dask cluster, with progress shown."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import partial

from rich.console import Console

from pmg_dask.pipeline.loop import Arrivals
from pmg_dask.pipeline.progress import Monitor
from pmg_dask.plan.tasks import Work
from pmg_dask.results.tally import ScreeningTally, Tally
from pmg_dask.runtime import dashboard
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.driver import Driver


class OnCluster:
    """Computes on the workers of a cluster that is already up, which read the store themselves."""

    def __init__(self, cluster: Cluster, store: str, console: Console) -> None:
        self._cluster, self._store, self._console = cluster, store, console
        dashboard.install(cluster.client)
        console.print(f"Running on {cluster.description}.")
        for line in dashboard.directions(cluster.dashboard):
            console.print(line)

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        prefix = "screening-" if isinstance(tally, ScreeningTally) else ""
        driver = Driver(self._cluster, self._store, works, tally.plan.recipe, prefix)
        self._console.print(f"{doing} {len(works):,} of {len(tally.cells):,} cells.")
        monitor = Monitor(tally, self._console, partial(dashboard.show, self._cluster.client))
        with monitor.watching() as update, closing(driver.run()) as ticks:
            for by_device in ticks:
                yield from by_device.items()
                update()

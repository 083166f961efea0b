"""The executor of a sweep: a Dask cluster, with progress shown."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from rich.console import Console

from pmg_dask._base.console import counted
from pmg_dask.pipeline.loop import Arrivals
from pmg_dask.pipeline.progress import Monitor
from pmg_dask.plan.cost import AnyWork
from pmg_dask.plan.jobs import RunWork
from pmg_dask.plan.tasks import Work
from pmg_dask.results.tally import ScreeningTally, Tally
from pmg_dask.runtime import dashboard
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.driver import Driver
from pmg_dask.runtime.stages import CellStages, RunStages, Stages
from pmg_dask.store.embeddings import Store


class OnCluster:
    """Computes on the workers of a cluster that is already up, which read the store themselves."""

    def __init__(self, cluster: Cluster, store: str, console: Console) -> None:
        self._cluster, self._store, self._console = cluster, store, console
        self.source = Store(store)
        dashboard.install(cluster.client)
        console.print(f"Running on {cluster.description}.")
        for line in dashboard.directions(cluster.dashboard):
            console.print(line)

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        prefix = "screening-" if isinstance(tally, ScreeningTally) else ""
        stages = CellStages(self._store, tally.plan.recipe, prefix)
        self._console.print(f"{doing} {len(works):,} of {len(tally.cells):,} cells.")
        return self._drive(works, stages, Monitor(tally, self._console, self._show))

    def compute_runs(self, works: Sequence[RunWork], tally: Tally) -> Arrivals:
        stages = RunStages(self._store, tally.plan.recipe)
        runs = len({tuple(work.axes.items()) for work in works})
        self._console.print(f"Comparing the classes of {counted(runs, 'run')}.")
        return self._drive(works, stages, Monitor(tally, self._console, self._show, len(works)))

    def _drive(self, works: Sequence[AnyWork], stages: Stages, monitor: Monitor) -> Arrivals:
        driver = Driver(self._cluster, self._store, works, stages)
        with monitor.watching() as update, closing(driver.run()) as ticks:
            for by_device in ticks:
                yield from by_device.items()
                update(len(works) - driver.left)

    def _show(self, page: str) -> None:
        dashboard.show(self._cluster.client, page)

"""The executor of a sweep: a Dask cluster, with progress shown."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress

from rich.console import Console

from pmg_dask._base.console import counted
from pmg_dask.errors import ClusterError, explain
from pmg_dask.pipeline.loop import Arrivals, Workload
from pmg_dask.pipeline.progress import Monitor
from pmg_dask.plan.cost import AnyWork, Demand
from pmg_dask.plan.knn_tiles import TileWork
from pmg_dask.plan.tasks import Work
from pmg_dask.plan.whole_runs import RunWork
from pmg_dask.results.graphs import Graphs
from pmg_dask.results.tally import ScreeningTally, Tally
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.dashboard import LivePage
from pmg_dask.runtime.driver import Driver, OwnMeasure
from pmg_dask.runtime.stages import CellStages, RunStages, Stages, TileStages
from pmg_dask.runtime.workers import Pools


def run_on(
    cluster: Cluster,
    workload: Workload,
    demand: Demand,
    out: str,
    console: Console,
    timeout: float | None,
) -> None:
    """Compute a workload. However that ends, its page says so."""
    pools = Pools(cluster, demand, sends_code=bool(workload.tally.plan.recipe.custom))
    page = LivePage(cluster.client, out)

    def show(html: str, state: str) -> None:
        with suppress(ClusterError):  # the driver reports a lost scheduler
            page.show(html, state)

    monitor = Monitor(workload, page.name, console, show, cluster.notices)
    try:
        console.print(f"Running on {cluster.description}.")
        for line in page.directions(cluster.dashboard):
            console.print(line)
        workload.run(_OnCluster(pools, demand.folder, monitor, timeout))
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

    def __init__(self, pools: Pools, store: str, monitor: Monitor, timeout: float | None) -> None:
        self._pools, self._store, self._monitor, self._timeout = pools, store, monitor, timeout

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        """The user's own measures come last, one by one, so that a fault in one costs no other."""
        recipe, screens = tally.plan.recipe, isinstance(tally, ScreeningTally)
        stages = CellStages(self._store, recipe, "screening-" if screens else "")
        custom = [] if screens else [step for step in recipe.custom if step.name in recipe.steps]
        own = {step.name.removeprefix("own "): step for step in custom}
        parts = {"": recipe.steps.keys() - {step.name for step in custom}}
        parts |= {name: {step.name} for name, step in own.items()}
        for names, steps in parts.items():
            part = [each for work in works if (each := work.only(steps)).steps] if own else works
            if part:
                which = f" for {names}" if names and len(recipe.steps) > 1 else ""
                stage = f"{doing} {len(part):,} of {len(tally.cells):,} cells{which}."
                self._monitor.begin(stage, part, "cells", is_prelude=not names)
                measure = OwnMeasure(names, self._timeout) if names else None
                yield from self._drive(part, stages, measure)

    def search_memory(self, least: Sequence[TileWork]) -> float:
        self._pools.serve(Demand.of(self._store, least))
        while not self._pools.for_geometry:
            self._pools.refresh()
            time.sleep(0.01)
        return min(min(each.memory, each.host_memory) for each in self._pools.for_geometry)

    def search(self, works: Sequence[TileWork]) -> Arrivals:
        stage = f"Finding the neighbours of the rows of {_runs(works)}."
        self._monitor.begin(stage, works, "tiles", is_prelude=True)
        return self._drive(works, TileStages(self._store, self._pools))

    def compute_runs(self, works: Sequence[RunWork], tally: Tally, graphs: Graphs) -> Arrivals:
        stage = f"Comparing the classes of {_runs(works)}."
        self._monitor.begin(stage, works, "runs", is_prelude=True)
        return self._drive(works, RunStages(self._store, tally.plan.recipe, graphs.read))

    def _drive(
        self, works: Sequence[AnyWork], stages: Stages, own: OwnMeasure | None = None
    ) -> Arrivals:
        driver = Driver(self._pools, self._store, works, stages, own)
        with closing(driver.run()) as ticks:
            for by_device in ticks:
                yield from by_device.items()
                self._monitor.update(driver.left)


def _runs(works: Sequence[AnyWork]) -> str:
    return counted(len({tuple(work.axes.items()) for work in works}), "run")

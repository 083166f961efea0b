"""A sweep from store to Dataset."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import xarray as xr
from rich.console import Console

from pmg_dask import text
from pmg_dask.cells import check_sizes
from pmg_dask.files import Folder, Location
from pmg_dask.measures import chosen
from pmg_dask.planning import Backlog, make_plan
from pmg_dask.progress import Monitor
from pmg_dask.results import Plan, Results
from pmg_dask.store import Store
from pmg_dask.sweepfile import SweepSettings
from pmg_dask.table import Table

if TYPE_CHECKING:
    from distributed import Client

    from pmg_dask.runtime.cluster import Cluster


def sweep(
    store: Location,
    out: Location,
    client: Client | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    measures: str | Iterable[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> xr.Dataset:
    """Measure every class of every run in `store`, save the results in `out`, and return them.

    Only what `out` lacks is computed. The work runs on `client` if there is one, and otherwise on
    the cluster that the settings name, by default this machine. `config` is a settings file, and
    keyword `settings` go on top of it (docs/settings.md). A cell that fails does not raise: its
    `status` and `reason` say what happened.
    """
    parsed = SweepSettings.load(config, settings | {"measures": measures})
    return run(store, out, parsed, client, progress)


def run(
    store: Location,
    out: Location,
    settings: SweepSettings,
    client: Client | None = None,
    progress: bool = True,
) -> xr.Dataset:
    console = Console(
        stderr=True, quiet=not progress, markup=False, highlight=False, soft_wrap=True
    )
    results = Results(out)
    plan = _plan(store, settings)
    if not client:
        _check_request(settings)
    results.check()
    if (dataset := results.finished(plan)) is not None:
        console.print(f"All {int((dataset.n_samples > 0).sum()):,} cells are already done.")
        return dataset
    with results.claim():
        table, backlog = _outstanding(store, results, plan)
        if not backlog.works:
            results.begin(plan)
        else:
            with _cluster(settings, backlog, client) as cluster:
                results.begin(plan)
                _compute(cluster, backlog, table, results, console)
        dataset = table.dataset()
        results.publish(dataset)
    return dataset


def preview(
    store: Location, out: Location, settings: SweepSettings, submit: bool
) -> tuple[str, str]:
    """What a sweep would do, and the job scripts or manifests that would start it."""
    from pmg_dask.runtime import choose

    table, backlog = _survey(store, out, settings, submit)
    where, scripts = choose.preview(settings, backlog.demand, Results(out).url, submit)
    unseen = f"The store is not on this machine. The sweep would run on {where}."
    return text.plan(table, backlog, where) if table else unseen, scripts


def submit(store: Location, out: Location, settings: SweepSettings) -> str:
    """Hand the sweep to SLURM or Kubernetes, and say how to follow it."""
    from pmg_dask.runtime import choose

    _, backlog = _survey(store, out, settings, submit=True)
    return choose.submit(settings, backlog.demand, Results(out).url)


def _survey(
    store: Location, out: Location, settings: SweepSettings, submit: bool
) -> tuple[Table | None, Backlog]:
    """What is left to do, unless the store is on a volume that only pods can see."""
    from pmg_dask.runtime import kubernetes

    folder = Folder(store)
    in_pods = submit and settings.cluster == "kubernetes"
    if in_pods and kubernetes.in_volume(settings, folder.url) and folder.is_blank():
        chosen(settings)
        return None, Backlog(folder.url, [], [])
    results = Results(out)
    results.check()
    return _outstanding(store, results, _plan(store, settings))


def _plan(store: Location, settings: SweepSettings) -> Plan:
    chosen(settings)  # a misspelt measure is refused before anything is read
    return make_plan(Store(store), settings)


def _outstanding(store: Location, results: Results, plan: Plan) -> tuple[Table, Backlog]:
    table = results.table(plan)
    check_sizes(plan.runs, table.cells, plan.settings)
    table.forget_failures()
    return table, Backlog.of(Store(store).url, plan.runs, table.missing())


def _check_request(settings: SweepSettings) -> None:
    """A request that cannot be met is an error even when nothing is left to compute."""
    if settings.cluster not in (None, "local"):
        from pmg_dask.runtime import choose

        choose.check(settings)


def _cluster(
    settings: SweepSettings, backlog: Backlog, client: Client | None
) -> AbstractContextManager[Cluster]:
    from pmg_dask.runtime import choose, existing

    if client:
        return nullcontext(existing.borrow(client, settings))
    return choose.start(settings, backlog.demand)


def _compute(
    cluster: Cluster, backlog: Backlog, table: Table, results: Results, console: Console
) -> None:
    from pmg_dask.runtime import dashboard
    from pmg_dask.runtime.driver import Driver

    counts = f"{len(backlog.works):,} of {len(table.cells):,} cells"
    console.print(f"Computing {counts} on {cluster.description}.")
    driver = Driver(cluster, backlog, table.settings)
    dashboard.install(cluster.client)
    for line in dashboard.directions(cluster.dashboard):
        console.print(line)
    monitor = Monitor(table, console, partial(dashboard.show, cluster.client))
    try:
        with monitor.watching() as update, closing(driver.run()) as arrivals:
            for arrived in arrivals:
                for device, records in arrived.items():
                    results.save(records, device)
                    table.add(records, device)
                update()
    except KeyboardInterrupt:
        console.print("Stopped. Finished cells are saved: run it again to do the rest.")
        raise

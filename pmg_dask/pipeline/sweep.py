"""A sweep from store to Dataset."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import xarray as xr
from rich.console import Console

from pmg_dask._base.console import messages
from pmg_dask._base.files import Folder, Location
from pmg_dask.analysis import sensitivity
from pmg_dask.measures.recipe import Measures, name_measures
from pmg_dask.measures.steps import Step
from pmg_dask.pipeline.progress import Monitor
from pmg_dask.pipeline.settings import SweepSettings
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.cost import Backlog
from pmg_dask.plan.selection import make_plan
from pmg_dask.plan.variants import variants_of
from pmg_dask.report import terminal
from pmg_dask.results.folder import Results
from pmg_dask.results.table import Table
from pmg_dask.store.embeddings import Store

if TYPE_CHECKING:
    from distributed import Client

    from pmg_dask.runtime.clusters.base import Cluster


def sweep(
    store: Location,
    out: Location,
    client: Client | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    measures: Measures = None,
    progress: bool = True,
    **settings: Any,
) -> xr.Dataset:
    """Measure every class of every run in `store`, save the results in `out`, and return them.

    Only what `out` lacks is computed. The work runs on `client` if there is one, and otherwise on
    the cluster that the settings name, by default this machine. `config` is a settings file, and
    keyword `settings` go on top of it (docs/settings.md). A cell that fails does not raise: its
    `status` and `reason` say what happened.
    """
    names, own = name_measures(measures)
    parsed = SweepSettings.load(config, settings | {"measures": names})
    return run(store, out, parsed, client, progress, own)


def run(
    store: Location,
    out: Location,
    settings: SweepSettings,
    client: Client | None = None,
    progress: bool = True,
    own: Sequence[Step] = (),
) -> xr.Dataset:
    """`own` holds the steps of those measures in the settings that are not built in."""
    console = messages(progress)
    results = Results(out)
    plan = make_plan(Store(store), settings.of_measures(), settings.select, own)
    if not client:
        _check_request(settings)
    results.check()
    if (dataset := results.finished(plan)) is not None:
        console.print(f"All {int((dataset.n_samples > 0).sum()):,} cells are already done.")
        return dataset
    variants = variants_of(plan)
    with results.claim(), ExitStack() as stack:
        tables = _outstanding(results, [plan, *variants.values()])
        url = Store(store).url
        everything = Backlog(url, [work for table in tables for work in table.missing()])
        if everything.works:
            cluster = stack.enter_context(_cluster(settings, everything, client))
        results.begin(plan)
        for table in tables:
            # What an earlier table computes, a later one may no longer lack.
            backlog = everything if len(tables) == 1 else Backlog(url, table.missing())
            if backlog.works:
                _compute(cluster, backlog, table, tables, results, console)
        stack.close()
        dataset, *others = (table.dataset() for table in tables)
        dataset = sensitivity.attach(dataset, dict(zip(variants, others, strict=True)))
        results.publish(dataset)
    return dataset


def preview(
    store: Location, out: Location, settings: SweepSettings, submit: bool, own: Sequence[Step] = ()
) -> tuple[str, str]:
    """What a sweep would do, and the job scripts or manifests that would start it."""
    from pmg_dask.runtime.clusters import choose

    table, backlog = _survey(store, out, settings, submit, own)
    where, scripts = choose.preview(settings, backlog.demand, Results(out).url, submit)
    unseen = f"The store is not on this machine. The sweep would run on {where}."
    return terminal.plan(table, backlog, where) if table else unseen, scripts


def submit(store: Location, out: Location, settings: SweepSettings) -> str:
    """Hand the sweep to SLURM or Kubernetes, and say how to follow it."""
    from pmg_dask.runtime.clusters import choose

    _, backlog = _survey(store, out, settings, submit=True)
    return choose.submit(settings, backlog.demand, Results(out).url)


def _survey(
    store: Location, out: Location, settings: SweepSettings, submit: bool, own: Sequence[Step] = ()
) -> tuple[Table | None, Backlog]:
    """What is left to do, unless the store is on a volume that only pods can see."""
    from pmg_dask.runtime.clusters import kubernetes

    folder = Folder(store)
    in_pods = submit and settings.cluster == "kubernetes"
    if in_pods and kubernetes.in_volume(settings, folder.url) and folder.is_blank():
        return None, Backlog(folder.url, [])
    results = Results(out)
    results.check()
    (table,) = _outstanding(
        results, [make_plan(Store(store), settings.of_measures(), settings.select, own)]
    )
    return table, Backlog(folder.url, table.missing())


def _outstanding(results: Results, plans: Sequence[Plan]) -> list[Table]:
    for plan in plans:
        plan.check_sizes()
    tables = results.tables(plans)
    for table in tables:
        table.forget_failures()
    return tables


def _check_request(settings: SweepSettings) -> None:
    """A request that cannot be met is an error even when nothing is left to compute."""
    if settings.cluster not in (None, "local"):
        from pmg_dask.runtime.clusters import choose

        choose.check(settings)


def _cluster(
    settings: SweepSettings, backlog: Backlog, client: Client | None
) -> AbstractContextManager[Cluster]:
    from pmg_dask.runtime.clusters import choose, existing

    if client:
        return nullcontext(existing.borrow(client, settings))
    return choose.start(settings, backlog.demand)


def _compute(
    cluster: Cluster,
    backlog: Backlog,
    table: Table,
    tables: Sequence[Table],
    results: Results,
    console: Console,
) -> None:
    from pmg_dask.runtime import dashboard
    from pmg_dask.runtime.driver import Driver

    counts = f"{len(backlog.works):,} of {len(table.cells):,} cells"
    driver = Driver(cluster, backlog, table.plan.recipe)
    dashboard.install(cluster.client)
    if table is tables[0]:
        console.print(f"Computing {counts} on {cluster.description}.")
        for line in dashboard.directions(cluster.dashboard):
            console.print(line)
    else:
        console.print(f"Computing {counts} again, for the sensitivity analysis.")
    monitor = Monitor(table, console, partial(dashboard.show, cluster.client))
    try:
        with monitor.watching() as update, closing(driver.run()) as arrivals:
            for arrived in arrivals:
                for device, records in arrived.items():
                    results.save(records, device)
                    for each in tables:
                        each.add(records, device)
                update()
    except KeyboardInterrupt:
        console.print("Stopped. Finished cells are saved: run it again to do the rest.")
        raise

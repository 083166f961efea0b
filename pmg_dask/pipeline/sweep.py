"""A sweep from store to Dataset."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import xarray as xr

from pmg_dask._base.console import messages
from pmg_dask._base.files import Folder, Location
from pmg_dask._base.reference import described
from pmg_dask.pipeline.conclusion import dataset_of, warn_of_failures
from pmg_dask.pipeline.loop import Workload
from pmg_dask.pipeline.settings import SweepSettings
from pmg_dask.plan.cost import Demand
from pmg_dask.plan.recipe import Measures, Recipe
from pmg_dask.plan.selection import make_plan
from pmg_dask.report import terminal
from pmg_dask.results.dataset import statuses
from pmg_dask.results.folder import ResultsFolder
from pmg_dask.runtime import clusters
from pmg_dask.store.embeddings import Store

if TYPE_CHECKING:
    from distributed import Client


@described(SweepSettings)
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
    """Measure every class of every run in a store, computing only what is not saved yet.

    Parameters
    ----------
    store : path or URL
        The store that `add_run` or ``pmg import`` filled.
    out : path or URL
        The folder that keeps the results.
    client : distributed.Client, optional
        A cluster of your own, in place of the one that the settings would start.
    config : path, optional
        A TOML file of settings. The keywords below override it.
    measures : str or list, optional
        Names, and functions of your own from a cloud to a number. Only what they need is
        computed. ``"default"`` stands for the usual ones, which are also taken if this is unset.
        `measure` lists the names.
    progress : bool, default True
        Show progress on standard error.
    {settings}

    Returns
    -------
    xarray.Dataset
        A variable for each measure, and ``accuracy``, over ``model``, ``seed``, ``label`` and any
        other axis that is set. A cell that fails gives a warning, and its ``status`` and
        ``reason`` say what happened.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> _ = pmg.add_run("store.zarr", x, labels, predictions)
    >>> results = pmg.sweep("store.zarr", "results", measures="tle", progress=False)
    >>> int(results.tle.count())
    6
    """
    dataset = run(store, out, SweepSettings.load(config, settings), measures, client, progress)
    warn_of_failures(dataset)
    return dataset


def run(
    store: Location,
    out: Location,
    settings: SweepSettings,
    measures: Measures = None,
    client: Client | None = None,
    progress: bool = True,
    only: Sequence[Mapping[str, str]] | None = None,
) -> xr.Dataset:
    """`sweep`, given its settings, and perhaps the axes of the `only` runs to choose among.

    Any `measures` take the place of those in the settings.
    """
    console, url, folder = messages(progress), Store(store).url, ResultsFolder(out)
    recipe = Recipe.of(settings.of_measures(), measures)
    plan = make_plan(Store(store), recipe, settings.select, only)
    if not client and settings.cluster not in (None, "local"):
        # A request that cannot be met is an error even when nothing is left to compute.
        clusters.kinds.check(settings)
    folder.check(plan)
    if (dataset := folder.finished(plan)) is not None:
        console.print(f"All {statuses(dataset).total():,} cells are already done.")
        return dataset
    with folder.claim():
        workload = Workload(plan, folder)
        demand = Demand.of(url, workload.missing())
        with ExitStack() as stack:
            if demand.tasks:
                starting = clusters.kinds.start(settings, demand, client, console.print)
                cluster = stack.enter_context(starting)
            # Only now, so that a sweep that cannot start leaves the old results whole.
            folder.begin(workload.tally.plan)
            folder.remember_store(url)
            if demand.tasks:
                from pmg_dask.pipeline.on_cluster import run_on

                run_on(cluster, workload, demand, folder.url, console, settings.measure_timeout)
        dataset = dataset_of(workload, Store(store))
        folder.publish(dataset)
    return dataset


def preview(
    store: Location, out: Location, settings: SweepSettings, measures: Measures, submit: bool
) -> tuple[str, str]:
    """What a sweep would do, and the job scripts or manifests that would start it."""
    workload, demand = _outstanding(store, out, settings, measures, submit)
    where, scripts = clusters.kinds.preview(settings, demand, Folder(out).url, submit)
    if workload is None:
        return f"The store is not on this machine. The sweep would run on {where}.", scripts
    return terminal.plan(workload.tally, demand, where), scripts


def submit(store: Location, out: Location, settings: SweepSettings) -> str:
    """Hand the sweep to SLURM or Kubernetes, and say how to follow it."""
    _, demand = _outstanding(store, out, settings, None, submit=True)
    return clusters.kinds.queue(settings).submit(settings, demand, Folder(out).url)


def _outstanding(
    store: Location, out: Location, settings: SweepSettings, measures: Measures, submit: bool
) -> tuple[Workload | None, Demand]:
    """What is left to do, unless the store is where only a submitted sweep could see it."""
    place = Folder(store)
    if submit and clusters.kinds.queue(settings).mounts(settings, place.url) and place.is_blank():
        return None, Demand(place.url)
    folder = ResultsFolder(out)
    folder.check()
    recipe = Recipe.of(settings.of_measures(), measures)
    workload = Workload(make_plan(Store(store), recipe, settings.select), folder)
    return workload, Demand.of(place.url, workload.missing())

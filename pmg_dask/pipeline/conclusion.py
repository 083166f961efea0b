"""From a finished workload to what `analyze` and `sweep` return."""

import warnings

import xarray as xr

from pmg_dask._base.grid import cell_table
from pmg_dask.analysis import sensitivity
from pmg_dask.pipeline.loop import Workload
from pmg_dask.results.dataset import statuses, to_dataset, to_variables
from pmg_dask.results.intervals import with_intervals
from pmg_dask.store.sources import Source


def dataset_of(workload: Workload, source: Source) -> xr.Dataset:
    dataset = to_dataset(workload.tally, source)
    if workload.tally.plan.recipe.settings.intervals:
        dataset = with_intervals(dataset, workload.tally, workload.halves)
    others = {change: to_variables(tally) for change, tally in workload.variants.items()}
    return sensitivity.attach(dataset, others)


def warn_of_failures(dataset: xr.Dataset, stacklevel: int = 3) -> None:
    """The other cells are worth returning, but a failure must not pass unseen."""
    if failed := statuses(dataset)["failed"]:
        cells = cell_table(dataset, ["status", "reason"])
        first = cells.loc[cells["status"] == "failed", "reason"].iloc[0]
        cause = dataset.attrs.get("traceback") or first
        message = f"{failed:,} of {len(cells):,} cells failed. The first:\n{cause}"
        warnings.warn(message.strip(), RuntimeWarning, stacklevel=stacklevel)

"""The tables that the steps of the diagnosis fill, as users get them."""

import pandas as pd
import xarray as xr

from pmg_dask._base.cell_tables import carried_table, table_names
from pmg_dask._base.grid import cell_table
from pmg_dask.diagnosis.confusion_matrix import CONFUSIONS
from pmg_dask.diagnosis.flagged_rows import ROWS
from pmg_dask.diagnosis.risk import RIVALS
from pmg_dask.errors import InputError


def rows_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per row of the user's data that is worth a look, and kind of finding."""
    if ROWS.name not in table_names(dataset):
        raise InputError("these results list no rows: run the sweep again, to its end")
    rows = carried_table(dataset, ROWS.name)
    return rows.drop(columns=[name for name in ("id", "other_id") if rows[name].isna().all()])


def confusions_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per cell and class that some of its rows were taken for."""
    table = _of_the_diagnosis(dataset, CONFUSIONS.name).merge(cell_table(dataset, ["n_samples"]))
    return table.assign(share=table["count"] / table["n_samples"]).drop(columns="n_samples")


def rivals_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per cell and rival, the likeliest first."""
    return _of_the_diagnosis(dataset, RIVALS.name)


def _of_the_diagnosis(dataset: xr.Dataset, name: str) -> pd.DataFrame:
    if name not in table_names(dataset):
        raise InputError(f"these results keep no {name}: run with the measure purity")
    return carried_table(dataset, name)

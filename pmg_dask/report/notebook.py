"""Showing results, correlations and diagnoses as tables in Jupyter.

They stay plain Datasets and DataFrames. IPython is told how to show those that are ours, and shows
any other as it did.
"""

from typing import Any

import pandas as pd
import xarray as xr

from pmg_dask._base.grid import cell_table
from pmg_dask.analysis.groups import measure_names

_ROWS = 12
_DIAGNOSIS = {"risk", "rival", "estimate_low", "reason"}
_MODELS = 12


def register(shell: Any) -> None:
    """A way of showing that the user has set stays."""
    formatter = shell.display_formatter.formatters["text/html"]
    for kind, show in (xr.Dataset, dataset_html), (pd.DataFrame, frame_html):
        if kind not in formatter.type_printers:
            formatter.for_type(kind, show)


def dataset_html(dataset: xr.Dataset) -> str | None:
    usual = dataset._repr_html_()
    if "n_samples" in dataset and "label" in dataset.dims and measure_names(dataset):
        table = _of_results(dataset)
    elif {"pearson_r", "ci_low", "ci_high", "note"} <= set(dataset) and "measure" in dataset.dims:
        table = _of_correlations(dataset)
    else:
        return usual
    return f"{table}<details><summary>The xarray Dataset</summary>{usual}</details>"


def _of_results(dataset: xr.Dataset) -> str:
    names = [name for name in ("risk", "accuracy", *measure_names(dataset)) if name in dataset]
    cells = cell_table(dataset, [*names, "n_samples"])
    cells = cells.set_index(list(dataset["n_samples"].dims)).dropna(axis=1, how="all")
    return str(
        cells.to_html(
            max_rows=_ROWS, float_format="{:.3g}".format, na_rep="–", show_dimensions=True
        )
    )


def _of_correlations(dataset: xr.Dataset) -> str:
    frame = dataset[["pearson_r", "ci_low", "ci_high"]].reset_coords(drop=True).to_dataframe()
    if (frame := frame.dropna()).empty:
        return str(dataset["note"].to_series().drop_duplicates().to_frame().to_html(index=False))
    texts = [f"{r:+.2f} ({low:+.2f} to {high:+.2f})" for r, low, high in frame.to_numpy()]
    table = pd.DataFrame({"r (95% interval)": texts}, frame.index)
    if others := [axis for axis in frame.index.names if axis != "measure"]:
        table = table.unstack(others, sort=False)
    return str(table.fillna("–").to_html(max_cols=_MODELS))


def frame_html(frame: pd.DataFrame) -> str | None:
    """A diagnosis has its reasons whole, and its figures short."""
    if not set(frame.columns) >= _DIAGNOSIS:
        return frame._repr_html_()
    shown = frame.loc[:, :"reason"].dropna(axis=1, how="all")
    with pd.option_context("display.max_colwidth", None, "display.float_format", "{:.3f}".format):
        table = shown[: 2 * _ROWS].to_html(na_rep="–")
    size = f"{len(frame):,} rows and {frame.shape[1]} columns"
    return (
        table if shown[: 2 * _ROWS].shape == frame.shape else f"{table}<p>The first of {size}</p>"
    )

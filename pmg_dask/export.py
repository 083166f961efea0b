"""Results as flat tables."""

from __future__ import annotations

import pandas as pd
import xarray as xr

from pmg_dask.analysis import PERMUTATIONS, correlate, measure_names
from pmg_dask.runs import ABOUT_CELLS, AXES


def measures_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per cell."""
    frame = dataset.to_dataframe().reset_index()
    first = ["model", "seed", "label", "accuracy", *measure_names(dataset), *AXES, *ABOUT_CELLS]
    return _arrange(frame[frame["n_samples"] > 0], first)


def correlations_table(dataset: xr.Dataset, permutations: int = PERMUTATIONS) -> pd.DataFrame:
    """One row per model and measure."""
    frame = correlate(dataset, permutations=permutations).to_dataframe().reset_index()
    first = ["model", "measure", "pearson_r", "ci_low", "ci_high", "p_value", "n_classes"]
    return _arrange(frame[frame["n_classes"] + frame["n_left_out"] > 0], first)


def _arrange(frame: pd.DataFrame, first: list[str]) -> pd.DataFrame:
    first = [name for name in dict.fromkeys(first) if name in frame]
    return frame[[*first, *frame.columns.drop(first)]].reset_index(drop=True)


def to_csv(frame: pd.DataFrame) -> str:
    """A leading apostrophe keeps a spreadsheet from running text such as `=1+1`."""
    frame = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[name].astype(str)
        risky = text.str.match(r"\s*[=+\-@]|[\t\r]") & ~text.str.fullmatch(r"-\d+")
        frame[name] = text.mask(risky, "'" + text)
    return str(frame.to_csv(index=False, lineterminator="\n"))

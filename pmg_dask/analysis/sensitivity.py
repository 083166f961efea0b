"""How the correlations move when k, τ or the sample size does."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from pmg_dask._base.axes import AXES
from pmg_dask.analysis.tables import correlations_table
from pmg_dask.errors import InputError

_COLUMNS = ["measure", "pearson_r", "ci_low", "ci_high", "n_classes", "n_left_out"]


def attach(dataset: xr.Dataset, others: Mapping[tuple[str, float], xr.Dataset]) -> xr.Dataset:
    """Record the variants' correlations among the Dataset's attributes."""
    rows: list[dict[str, Any]] = []
    for (setting, value), other in others.items():
        frame = correlations_table(other, controls=[], permutations=0)
        frame = frame[[axis for axis in AXES if axis in frame] + _COLUMNS]
        rows += json.loads(frame.assign(setting=setting, value=value).to_json(orient="records"))
    return dataset.assign_attrs(sensitivity=json.dumps(rows)) if others else dataset


def sensitivity_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per model, measure, setting and value."""
    if "sensitivity" not in dataset.attrs:
        raise InputError("these results have no sensitivity analysis: run with --sensitivity")
    return pd.DataFrame(json.loads(dataset.attrs["sensitivity"]))

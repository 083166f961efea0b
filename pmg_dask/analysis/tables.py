"""Results as flat tables, and those as files."""

from __future__ import annotations

import io
import math
import re

import pandas as pd
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS, AXES
from pmg_dask.analysis.correlation import PERMUTATIONS, correlate, measure_names

_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: "{" + char + "}" for char in "[]*"}  # which would become options of the \\ before them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)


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


def _texts(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude=["number", "bool"]))


def to_csv(frame: pd.DataFrame) -> bytes:
    """A leading apostrophe keeps a spreadsheet from running text such as `=1+1`."""
    frame = frame.copy()
    for name in _texts(frame):
        risky = re.compile(r"(?!-\d+$)(\s*[=+\-@]|[\t\r])")
        changes = {x: f"'{x}" for x in frame[name].unique() if risky.match(str(x))}
        if changes:
            frame[name] = frame[name].astype(object).replace(changes)
    return str(frame.to_csv(index=False, lineterminator="\n")).encode()


def to_parquet(frame: pd.DataFrame) -> bytes:
    data = io.BytesIO()
    frame.to_parquet(data, index=False)
    return data.getvalue()


def to_latex(frame: pd.DataFrame) -> bytes:
    """A `longtable` with `booktabs` rules. Columns that are empty throughout are left out."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            number = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", f"{value:.4g}")
            return "--" if math.isnan(value) else f"${number}$"
        return str(value).translate(_LATEX)

    frame = frame.loc[:, (frame.notna() & (frame != "")).any()]
    align = "".join("l" if name in _texts(frame) else "r" for name in frame)
    head, *rows = (
        " & ".join(map(cell, row)) + r" \\" for row in [frame, *frame.itertuples(index=False)]
    )
    top = [rf"\begin{{longtable}}{{{align}}}", r"\toprule", head, r"\midrule", r"\endhead"]
    return "\n".join([*top, *rows, r"\bottomrule", r"\end{longtable}", ""]).encode()


def as_dataset(frame: pd.DataFrame) -> xr.Dataset:
    return xr.Dataset({name: ("row", column.to_numpy()) for name, column in frame.items()})


def to_netcdf(dataset: xr.Dataset) -> bytes:
    return bytes(dataset.to_netcdf(engine="h5netcdf"))

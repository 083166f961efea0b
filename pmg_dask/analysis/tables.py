"""Results as flat tables, and those as files."""

import math
import re
from collections.abc import Callable

import pandas as pd
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS, AXES
from pmg_dask._base.grid import cell_table, is_mostly_empty, occupied
from pmg_dask.analysis.bands import band_rows
from pmg_dask.analysis.controls import Names
from pmg_dask.analysis.correlation import PERMUTATIONS, Correlations, for_users
from pmg_dask.analysis.groups import groups, measure_names
from pmg_dask.errors import InputError

_NOT_EXPORTED = "duplicate_rows", "wild_rows", "cell_id"
_NETCDF_PLACES = 2**20
_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: "{" + char + "}" for char in "[]*"}  # which would become options of the \\ before them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)


def measures_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per cell."""
    frame = cell_table(dataset.drop_vars(_NOT_EXPORTED, errors="ignore"))
    first = ["model", "seed", "label", "accuracy", *measure_names(dataset), *AXES, *ABOUT_CELLS]
    return _arrange(frame, first)


def correlations_table(
    dataset: xr.Dataset, controls: Names = None, permutations: int = PERMUTATIONS
) -> pd.DataFrame:
    """One row per model and measure."""
    frame = for_users(Correlations(dataset, controls=controls, permutations=permutations).table())
    first = ["model", "measure", "pearson_r", "ci_low", "ci_high", "p_value", "n_classes"]
    return _arrange(frame, first)


def bands_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per model, measure and band of class sizes: head, middle or tail."""
    rows = [row for group in groups(dataset) for row in band_rows(group, list(group.values))]
    if not rows:
        raise InputError("the classes are of about one size, so there is no head or tail")
    return pd.DataFrame(rows)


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
    """NetCDF holds every place of a grid, so a large and mostly empty one becomes rows."""
    if "n_samples" in dataset and math.prod(shape := dataset["n_samples"].shape) > _NETCDF_PLACES:
        cells = occupied(dataset["n_samples"])
        if is_mostly_empty(shape, len(next(iter(cells.values())))):
            dataset = as_dataset(cell_table(dataset, index=cells)).assign_attrs(dataset.attrs)
    return bytes(dataset.to_netcdf(engine="h5netcdf"))


WRITERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".csv": to_csv,
    ".parquet": lambda frame: frame.to_parquet(index=False),
    ".tex": to_latex,
    ".nc": lambda frame: to_netcdf(as_dataset(frame)),
}

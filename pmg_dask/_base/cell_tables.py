"""Tables that a Dataset of results carries: any number of entries for each of its cells.

As variables they would need dimensions of their own, by which `to_dataframe` and `where` would
multiply the cells. So each is an attribute, in Arrow's format, which Zarr and NetCDF keep too. An
entry names its cell by `cell_id`, and so follows any selection or relabelling of the Dataset.
"""

import base64
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS
from pmg_dask._base.grid import cell_table, occupied, spread
from pmg_dask.errors import InputError

CELL_ID = "cell_id"
_PREFIX = "table_"
_COVERED = "tables_cover"  # the cells that the tables are about, whether they have entries or not


def with_tables(dataset: xr.Dataset, tables: Mapping[str, pd.DataFrame]) -> xr.Dataset:
    """Each table's entries begin with their cell's place on every axis of the Dataset."""
    index = occupied(dataset["n_samples"])
    cells = cell_table(dataset, [], index)
    # 52 bits stay exact in a float64, which xarray makes of them where it fills in NaN.
    ids = (pd.util.hash_pandas_object(cells, index=False).to_numpy() >> 12).astype(np.int64)
    cells[CELL_ID] = ids
    attrs = {_COVERED: _encoded(cells[[CELL_ID]])}
    for name, table in tables.items():
        attrs[_PREFIX + name] = _encoded(table.merge(cells).drop(columns=list(index)))
    variable = spread({axis: dataset[axis].values for axis in index}, index, {CELL_ID: ids})
    variable.variables[CELL_ID].attrs["long_name"] = ABOUT_CELLS[CELL_ID]
    return dataset.assign(variable).assign_attrs(attrs)


def table_names(dataset: xr.Dataset) -> list[str]:
    return [name.removeprefix(_PREFIX) for name in dataset.attrs if name.startswith(_PREFIX)]


def carried_table(dataset: xr.Dataset, name: str) -> pd.DataFrame:
    """The entries of the Dataset's cells, in their order, each beginning with its cell's axes."""
    if CELL_ID not in dataset or name not in table_names(dataset):
        raise InputError(f"this Dataset has lost its table {name!r}: keep {CELL_ID} and the attrs")
    cells = cell_table(dataset, [CELL_ID]).astype({CELL_ID: np.int64}).infer_objects()
    covered = _decoded(dataset.attrs[_COVERED])[CELL_ID]
    if not cells[CELL_ID].is_unique or not cells[CELL_ID].isin(covered).all():
        raise InputError(
            "xarray has kept the tables of only one of these results: join them with pmg.combine"
        )
    return cells.merge(_decoded(dataset.attrs[_PREFIX + name]), on=CELL_ID).drop(columns=CELL_ID)


def _encoded(table: pd.DataFrame) -> str:
    for name in table.columns[table.dtypes == "object"]:  # ids, of which some may be numbers
        column = table[name].convert_dtypes()
        table = table.assign(
            **{name: column.astype("string") if column.dtype == object else column}
        )
    arrow, sink = pa.Table.from_pandas(table, preserve_index=False), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(sink, arrow.schema, options=options) as file:
        file.write(arrow)
    return base64.b64encode(sink.getvalue()).decode()


def _decoded(text: str) -> pd.DataFrame:
    return pa.ipc.open_file(base64.b64decode(text)).read_pandas()

"""Tables that a Dataset of results carries: any number of entries for each of its cells.

As variables they would need dimensions of their own, by which `to_dataframe` and `where` would
multiply the cells. So each is an attribute, in Arrow's format, which Zarr and NetCDF keep too. An
entry names its cell by `cell_id`, and so follows any selection or relabelling of the Dataset.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from pmg_dask._base.grid import cell_table
from pmg_dask.errors import InputError

CELL_ID = "cell_id"
_PREFIX = "table_"
_COVERED = "tables_cover"  # the cells that the tables are about, whether they have entries or not


def with_tables(dataset: xr.Dataset, tables: Mapping[str, pd.DataFrame]) -> xr.Dataset:
    """Each table has the column `cell_id`. Together they are about all the Dataset's cells."""
    attrs = {_PREFIX + name: _encoded(table) for name, table in tables.items()}
    attrs[_COVERED] = _encoded(cell_table(dataset, [CELL_ID])[[CELL_ID]].astype(np.int64))
    return dataset.assign_attrs(attrs)


def table_names(dataset: xr.Dataset) -> list[str]:
    return [name.removeprefix(_PREFIX) for name in dataset.attrs if name.startswith(_PREFIX)]


def carried_table(dataset: xr.Dataset, name: str) -> pd.DataFrame:
    """The entries of the Dataset's cells, in their order, each beginning with its cell's axes."""
    cells = cell_table(dataset, [CELL_ID]).astype({CELL_ID: np.int64})
    if not cells[CELL_ID].isin(_decoded(dataset.attrs[_COVERED])[CELL_ID]).all():
        raise InputError(
            "xarray has kept the tables of only one of these results: join them with pmg.combine"
        )
    return cells.merge(_decoded(dataset.attrs[_PREFIX + name]), on=CELL_ID).drop(columns=CELL_ID)


def joined_tables(parts: Sequence[xr.Dataset]) -> dict[str, str]:
    """The attributes of the Dataset that these are merged into."""
    attrs = {}
    for key in dict.fromkeys(key for part in parts for key in part.attrs):
        if key.startswith(_PREFIX) or key == _COVERED:
            tables = [_decoded(part.attrs[key]) for part in parts if key in part.attrs]
            table = pd.concat(tables, keys=range(len(tables)), names=["part"]).reset_index("part")
            # Two selections from one result both carry all its entries.
            is_first = table["part"] == table.groupby(CELL_ID)["part"].transform("min")
            attrs[key] = _encoded(table[is_first].drop(columns="part"))
    return attrs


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

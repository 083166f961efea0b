"""Cells on a grid of axes: from columns with an entry per cell to a Dataset, and back.

Where runs have seeds or epochs of their own, nearly all of the grid is empty. Its variables then
hold only the cells, and fill in the rest when they are read, as xarray's variables on disk do.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from pmg_dask.errors import InputError

type Index = dict[str, np.ndarray]
"""For each axis, every cell's position on it."""

_SMALL_GRID = 2**17
_PLACES_PER_CELL = 4


def blank(dtype: np.dtype[Any]) -> Any:
    """What a place without a cell holds."""
    return {"f": np.nan, "O": ""}.get(dtype.kind, 0)


def is_mostly_empty(shape: Iterable[int], cells: int) -> bool:
    return math.prod(shape) > max(_SMALL_GRID, _PLACES_PER_CELL * cells)


def spread(
    coords: Mapping[str, np.ndarray], index: Index, columns: Mapping[str, np.ndarray]
) -> xr.Dataset:
    """A variable over all the axes for each column."""
    shape, at = tuple(map(len, coords.values())), tuple(index[axis] for axis in coords)
    if math.prod(shape) >= 2**62:
        sizes = " × ".join(f"{len(values):,} of {axis}" for axis, values in coords.items())
        raise InputError(f"the axes span too many places, {sizes}: sweep a part of the runs")
    variables: dict[str, Any] = {}
    for name, values in columns.items():
        if is_mostly_empty(shape, len(values)):
            variables[name] = list(coords), indexing.LazilyIndexedArray(_Cells(shape, at, values))
        else:
            array = np.full(shape, blank(values.dtype), values.dtype)
            array[at] = values
            variables[name] = list(coords), array
    return xr.Dataset(variables, coords)


def occupied(counts: xr.DataArray) -> Index:
    """The places where `counts` is above zero, in the order of the grid."""
    data: Any = counts.variable._data  # its values would be the whole grid
    if isinstance(data, indexing.LazilyIndexedArray) and isinstance(data.array, _Cells):
        at, values = data.array.within(data.key.tuple)
        order = np.lexsort([*at[::-1], values <= 0])[: np.count_nonzero(values > 0)]
        positions = tuple(each[order] for each in at)
    else:
        positions = np.nonzero(counts.values > 0) if counts.ndim else ()
    return dict(zip(map(str, counts.dims), positions, strict=True))


def take(array: xr.DataArray, index: Index) -> np.ndarray:
    """The values of these cells."""
    variable, count = array.variable, len(next(iter(index.values()), [0]))
    wanted = {axis: xr.Variable("cell", index[str(axis)]) for axis in variable.dims}
    return np.broadcast_to(variable.isel(wanted).values, count).copy()


def cell_table(
    dataset: xr.Dataset, names: Iterable[str] | None = None, index: Index | None = None
) -> pd.DataFrame:
    """A row for each cell: its axes, and those of the named variables that the Dataset has."""
    index = occupied(dataset["n_samples"]) if index is None else index
    present = [str(name) for name in (dataset if names is None else names) if name in dataset]
    return pd.DataFrame({name: take(dataset[name], index) for name in [*index, *present]})


def by_cell(dataset: xr.Dataset) -> xr.Dataset:
    """The same results along one dimension, `cell`, on which the axes are coordinates."""
    index = occupied(dataset["n_samples"])
    coords = {axis: ("cell", dataset[axis].values[at]) for axis, at in index.items()}
    variables = {name: ("cell", take(array, index), array.attrs) for name, array in dataset.items()}
    return xr.Dataset(variables, coords, dataset.attrs)


class _Cells(BackendArray):
    """An array that is blank apart from its cells."""

    def __init__(self, shape: tuple[int, ...], at: tuple[np.ndarray, ...], values: np.ndarray):
        self.shape, self.dtype = shape, values.dtype
        self._at, self._values = at, values

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        if isinstance(key, indexing.VectorizedIndexer):
            return self._at_points(key.tuple)
        kept = [np.arange(size)[each] for size, each in zip(self.shape, key.tuple, strict=True)]
        shape = [len(each) for each in kept if each.ndim]
        array = np.full(shape, blank(self.dtype), self.dtype)
        at, values = self.within(key.tuple)
        if len(values):
            array[at] = values if shape else values[0]
        return array

    def within(self, key: tuple[Any, ...]) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """The cells that a number, slice or list for each axis selects, and where they land."""
        cells, landed = np.arange(len(self._values)), list[np.ndarray]()
        for size, at, each in zip(self.shape, self._at, key, strict=True):
            kept = np.arange(size)[each]
            # A list may name a position more than once, and its cells then land at each.
            order = np.argsort(kept, axis=None, kind="stable")
            first, last = (
                np.searchsorted(kept.ravel()[order], at[cells], side) for side in ("left", "right")
            )
            copies = np.repeat(np.arange(len(cells)), last - first)
            cells, landed = cells[copies], [earlier[copies] for earlier in landed]
            if kept.ndim:
                nth_copy = np.arange(len(copies)) - np.searchsorted(copies, copies)
                landed.append(order[first[copies] + nth_copy])
        return tuple(landed), self._values[cells]

    def _at_points(self, key: tuple[Any, ...]) -> np.ndarray:
        wanted = np.ravel_multi_index(key, self.shape, mode="wrap")
        own = pd.Index(np.ravel_multi_index(self._at, self.shape))
        cells = own.get_indexer(np.ravel(wanted))  # -1 where there is no cell
        values = np.append(self._values, np.array([blank(self.dtype)], self.dtype))
        return values[cells].reshape(np.shape(wanted))

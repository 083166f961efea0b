"""A finished sweep's Dataset on disk: a Zarr group for xarray, and one checked file for us.

Zarr cannot tell a damaged chunk from a sound one. So pmg-dask reads only its own file, which also
has the digests of all the others.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgpack
import numpy as np
import xarray as xr
import xxhash

from pmg_dask._base.files import Folder
from pmg_dask._base.grid import by_cell, is_mostly_empty, occupied, spread, take

_OWN = "dataset.msgpack"
_MARKERS = (".zgroup", ".zmetadata")  # without them, the folder is no Zarr group


class SavedDataset(NamedTuple):
    dataset: xr.Dataset
    digests: dict[str, str]  # of the Zarr group's files, by name
    packs: list[str]  # the files of records that were intact

    def zarr_is_intact(self, folder: Folder) -> bool:
        files = folder.read_all(list(self.digests))
        return all(_digest(data or b"") == self.digests[name] for name, data in files)


def write(folder: Folder, dataset: xr.Dataset, packs: list[str]) -> None:
    """The files that make the folder a Zarr group come last."""
    index = occupied(dataset["n_samples"])
    columns = {str(name): take(array, index) for name, array in dataset.items()}
    is_sparse = is_mostly_empty(dataset["n_samples"].shape, len(index["label"]))
    files = _zarr_files(by_cell(dataset) if is_sparse else dataset)
    folder.write_all({name: data for name, data in files.items() if name not in _MARKERS})
    content = {
        "coords": {axis: _packed(dataset[axis].values) for axis in index},
        "index": {axis: _packed(at) for axis, at in index.items()},
        "columns": {name: _packed(values) for name, values in columns.items()},
        "meanings": {name: dataset[name].attrs for name in columns},
        "attrs": dataset.attrs,
        "digests": {name: _digest(data) for name, data in files.items()},
        "packs": packs,
    }
    data = msgpack.packb(content)
    folder.write(_OWN, _digest(data).encode() + data)
    for marker in _MARKERS:
        folder.write(marker, files[marker])


def read(folder: Folder) -> SavedDataset | None:
    """None if the file is missing or damaged."""
    stored = folder.read(_OWN) or b""
    digest, data = stored[:16], stored[16:]
    if _digest(data).encode() != digest:
        return None
    content = msgpack.unpackb(data)
    coords, index, columns = (
        {name: _unpacked(*each) for name, each in content[part].items()}
        for part in ("coords", "index", "columns")
    )
    dataset = spread(coords, index, columns).assign_attrs(content["attrs"])
    for name, attrs in content["meanings"].items():
        dataset.variables[name].attrs = attrs
    return SavedDataset(dataset, content["digests"], content["packs"])


def is_there(folder: Folder) -> bool:
    """Whether a sweep has ended here, whatever has become of its files since."""
    return not {_OWN, _MARKERS[-1]}.isdisjoint(folder.names())


def withdraw(folder: Folder, arrays: Iterable[str]) -> None:
    """Remove the Dataset, whose arrays have these names, and nothing else."""
    present = set(folder.names())
    for name in [*reversed(_MARKERS), _OWN, *arrays]:
        if name in present:
            folder.remove(name)


def _zarr_files(dataset: xr.Dataset) -> dict[str, bytes]:
    """Each array is one chunk."""
    files: dict[str, Any] = {}
    encoding = {name: {"chunks": array.shape} for name, array in dataset.variables.items()}
    dataset.to_zarr(files, zarr_format=2, consolidated=True, encoding=encoding)
    return {name: data.to_bytes() for name, data in files.items()}


def _digest(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def _packed(values: np.ndarray) -> tuple[str, Any]:
    return values.dtype.str, values.tolist() if values.dtype == object else values.tobytes()


def _unpacked(dtype: str, values: Any) -> np.ndarray:
    if isinstance(values, list):
        return np.array(values, object)
    return np.frombuffer(values, dtype).copy()

"""From a file or folder, and the files beside it, to the arrays of one run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.spool import Rows
from pmg_dask.errors import InputError
from pmg_dask.importing import containers
from pmg_dask.importing.companions import TEXT, companions
from pmg_dask.importing.containers import ALONE, Arrays
from pmg_dask.importing.faults import explaining, within
from pmg_dask.importing.folders import read_folder
from pmg_dask.importing.roles import NAMES, Hints, choose, listed, same_split
from pmg_dask.importing.shaping import Shaped, as_matrix

_CONTAINERS = {
    ".npz": containers.npz,
    ".npy": containers.npy,
    **dict.fromkeys([".pt", ".pth"], containers.torch_file),
    ".safetensors": containers.safetensors,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], containers.hdf5),
}
_PARQUET = (".parquet", ".pq")


@contextmanager
def open_run(file: Path, hints: Hints) -> Iterator[dict[str, Any]]:
    """The keyword arguments of `add_run`. The embeddings can be read until the block ends."""
    with ExitStack() as stack, explaining():
        arrays, by_role = open_arrays(file, hints, stack)
        roles: dict[str, Any] = {}
        names = list(arrays)
        for role in NAMES:
            asked = None if by_role and role in arrays else getattr(hints, role)
            if role != "embeddings" and asked and asked not in arrays and Path(asked).is_file():
                roles[role] = _companion(Path(asked), role, hints, stack)
            elif name := choose(role, arrays if asked else names, asked):
                roles[role] = arrays[name]()
                if role == "embeddings":  # test_features never go with train_labels
                    names = [each for each in names if same_split(each, name)]
        if "embeddings" not in roles:
            roles["embeddings"] = _only_matrix(arrays, hints)
        if by_role or ALONE in arrays:
            for role, path in companions(file, roles).items():
                roles[role] = _companion(path, role, hints, stack)
        if "labels" not in roles:
            raise InputError("no labels were found: name their key, column or file with --labels")
        yield _tidy(roles, hints)


def open_arrays(file: Path, hints: Hints, stack: ExitStack) -> tuple[Arrays, bool]:
    """The file's arrays, and whether the reader has already named them by their roles."""
    suffix = file.suffix.lower()
    if file.is_dir():
        if any((file / name).exists() for name in ("zarr.json", ".zgroup", ".zarray")):
            return containers.zarr_folder(file, hints, stack), False
        return read_folder(file, hints, partial(_companion, hints=hints, stack=stack)), False
    if not file.stat().st_size:
        raise InputError("the file is empty")
    if suffix in _CONTAINERS:
        return _CONTAINERS[suffix](file, hints, stack), False
    if suffix in TEXT + _PARQUET:
        from pmg_dask.importing import tables

        return (tables.text_table if suffix in TEXT else tables.parquet)(file, hints, stack), True
    known = ", ".join([*_CONTAINERS, *TEXT, *_PARQUET])
    raise InputError(f"files ending in {suffix!r} are not read; use a folder, Zarr, {known}")


def _companion(file: Path, role: str, hints: Hints, stack: ExitStack) -> Any:
    def read(file: Path) -> Any:
        if file.suffix.lower() == ".json":
            return json.loads(file.read_bytes())
        if file.suffix.lower() in TEXT:
            from pmg_dask.importing.lists import read_list

            return read_list(file, role, hints)
        arrays, _ = open_arrays(file, hints, stack)
        if (name := ALONE if ALONE in arrays else choose(role, arrays, None)) is None:
            raise InputError(f"none of {listed(arrays)} is named as {role} are")
        return arrays[name]()

    return within(file, read)


def _only_matrix(arrays: Arrays, hints: Hints) -> Any:
    taken = {choose(role, arrays, None) for role in NAMES if not getattr(hints, role)}
    taken |= {getattr(hints, role) for role in NAMES}
    opened = {name: load() for name, load in arrays.items() if name not in taken}
    matrices = [name for name, x in opened.items() if len(x.shape) > 1 or name == ALONE]
    if len(matrices) != 1:
        raise InputError(f"which of {listed(arrays)} holds the embeddings? Say with --embeddings")
    return opened[matrices[0]]


def _tidy(roles: dict[str, Any], hints: Hints) -> dict[str, Any]:
    """Load what is small, and drop what was only named like something that is wanted."""
    x = roles.pop("embeddings")
    for role, value in roles.items():
        if not hasattr(value, "shape"):
            continue
        if len(value.shape) == 2 and value.shape[1] > 1 and role == "predictions":
            roles[role] = Rows(tuple(value.shape), value.__getitem__)  # logits may be large
        else:
            roles[role] = as_array(value[:] if value.shape else value[()])
    names, accuracy = roles.get("class_names"), roles.get("accuracy")
    if not hints.class_names and isinstance(names, np.ndarray) and names.dtype.kind in "fiu":
        del roles["class_names"]
    overall = isinstance(accuracy, np.ndarray) and accuracy.size == 1
    if not hints.accuracy and (overall or "predictions" in roles):
        roles.pop("accuracy", None)
    x = x if isinstance(x, Shaped) else as_matrix(x, hints)
    if len(x.shape) == 2 and x.shape[0] != len(roles["labels"]) == x.shape[1]:
        raise InputError(
            f"the embeddings have shape {tuple(x.shape)} and there are {x.shape[1]} labels: if "
            "their columns are samples, pass --transpose"
        )
    return roles | {"embeddings": x}

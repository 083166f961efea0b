"""One dataset, from a file. Unlike a run, it needs no labels and its samples have any shape."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.console import listed
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.importing import runfiles
from pmg_dask.importing.faults import naming
from pmg_dask.importing.roles import TABLES, Hints, choose, ending
from pmg_dask.store.classes import group_rows


class Sample(NamedTuple):
    x: np.ndarray
    rows: np.ndarray  # where in the file each one was
    class_names: Any


def read_sample(path: Path, label: str | None, hints: Hints) -> Sample:
    """The rows of one class if the file has labels, and otherwise all its rows."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with naming(path.name), ExitStack() as stack:
        x, labels, names = _arrays(path, hints, stack)
        rows = np.arange(len(x)) if labels is None else _members(len(x), labels, names, label)
        return Sample(np.asarray(x[rows]), rows, names)


def _arrays(path: Path, hints: Hints, stack: ExitStack) -> list[Any]:
    """The data, and any labels and class names."""
    roles = "embeddings", "labels", "class_names"
    if ending(path) in TABLES:
        part = runfiles.open_table_part(path, hints, stack)
        return [as_array(part.arrays[role][:]) if role in part.arrays else None for role in roles]
    arrays = runfiles.open_arrays(path, hints, stack)
    keys = [choose(role, arrays, getattr(hints, role)) for role in roles]
    if len(arrays) == 1:
        (keys[0],) = arrays
    if keys[0] is None:
        raise InputError(f"which of {listed(arrays)} is the data? Say with --embeddings")
    return [None if key is None else as_array(arrays[key]()[:]) for key in keys]


def _members(n: int, labels: Any, class_names: Any, label: str | None) -> np.ndarray:
    """A class with a name may be given by its number too."""
    classes = group_rows(n, labels, class_names=class_names, unlabelled=())
    if label is None:
        if len(classes.names) > 1:
            raise InputError(f"it has {len(classes.names)} classes: choose one with --class")
        return np.arange(n)
    if label in classes.names:
        return classes.members()[classes.names.index(label)]
    if len(numbered := np.flatnonzero(labels.astype(str) == label)):
        return numbered
    raise unknown("class", label, classes.names)

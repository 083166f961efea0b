"""One dataset, from a file. Unlike a run, it needs no labels and its samples have any shape."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.importing import runfiles
from pmg_dask.importing.faults import within
from pmg_dask.importing.roles import Hints, choose, listed
from pmg_dask.store.classes import group_rows


class Sample(NamedTuple):
    x: np.ndarray
    rows: np.ndarray  # where in the file each one was
    class_names: Any


def read_sample(path: Path, label: str | None, hints: Hints) -> Sample:
    """The rows of one class if the file has labels, and otherwise all its rows."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")

    def read(path: Path) -> Sample:
        with ExitStack() as stack:
            arrays, by_role = runfiles.open_arrays(path, hints, stack)

            def load(role: str) -> Any:
                name = choose(role, arrays, None if by_role else getattr(hints, role))
                if role == "embeddings" and len(arrays) == 1:
                    (name,) = arrays
                return None if name is None else as_array(arrays[name]()[:])

            if (x := load("embeddings")) is None:
                raise InputError(f"which of {listed(arrays)} is the data? Say with --embeddings")
            labels, names = load("labels"), load("class_names")
            rows = np.arange(len(x)) if labels is None else _members(len(x), labels, names, label)
            return Sample(np.asarray(x[rows]), rows, names)

    return within(path, read)


def _members(n: int, labels: Any, class_names: Any, label: str | None) -> np.ndarray:
    """A class with a name may be given by its number too."""
    classes = group_rows(n, labels, class_names=class_names)
    if label is None:
        if len(classes.names) > 1:
            raise InputError(f"it has {len(classes.names)} classes: choose one with --class")
        return np.arange(n)
    if label in classes.names:
        return classes.members()[classes.names.index(label)]
    if len(numbered := np.flatnonzero(labels.astype(str) == label)):
        return numbered
    raise unknown("class", label, classes.names)

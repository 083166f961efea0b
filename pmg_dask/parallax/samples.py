"""One dataset, from a file. Unlike a run, it needs no labels and its samples have any shape."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pmg_dask.config import unknown
from pmg_dask.errors import InputError
from pmg_dask.inputs import group_rows
from pmg_dask.parallax.oracle import explain


class Sample(NamedTuple):
    x: Any
    rows: np.ndarray  # where in the file each one was
    class_names: Any


def read_sample(path: Path, label: str | None) -> Sample:
    """The rows of one class, from an .npz or .csv file with labels; otherwise all the rows."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.suffix == ".csv":
        arrays = _columns(path)
    else:
        arrays = read_arrays(path, "embeddings", "labels", "class_names")
    x, names = arrays.get("embeddings"), arrays.get("class_names")
    if x is None or x.ndim < 2:
        raise InputError(f"{path}: there is no array `embeddings` of shape (samples, features)")
    rows = np.arange(len(x))
    if "labels" in arrays:
        classes = group_rows(len(x), arrays["labels"], class_names=names)
        if label is None and len(classes.names) > 1:
            raise InputError(f"{path} has {len(classes.names)} classes: choose one with --class")
        if label is not None:
            rows = classes.members()[_class_number(label, classes.names, names)]
    return Sample(x.iloc[rows] if hasattr(x, "iloc") else np.asarray(x[rows]), rows, names)


def _class_number(label: str, present: list[str], class_names: Any) -> int:
    """A class with a name may be given by its number too."""
    numbered = {} if class_names is None else {str(i): str(n) for i, n in enumerate(class_names)}
    name = label if label in present else numbered.get(label, label)
    if name not in present:
        raise unknown("class", label, present)
    return present.index(name)


def _columns(path: Path) -> dict[str, Any]:
    import pandas as pd

    try:
        frame = pd.read_csv(path, converters={"label": str})
    except ValueError as error:
        raise InputError(f"{path}: {explain(error)}") from None
    numbers = pd.to_numeric(frame.columns, errors="coerce")
    if numbers.notna().all() and list(numbers) != list(range(len(numbers))):
        raise InputError(f"{path}: the first line must name the columns")
    unnamed = [name for name in frame if name.startswith("Unnamed: ")]  # a saved index
    arrays = {"embeddings": frame.drop(columns=["label", "prediction", *unnamed], errors="ignore")}
    return arrays | ({"labels": frame["label"].to_numpy(str)} if "label" in frame else {})


def read_arrays(path: Path, *names: str) -> dict[str, Any]:
    """Those of `names` that an .npz file holds. A lone .npy array takes the first name."""
    try:
        found = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(found, np.ndarray):
            return {names[0]: found}
        with found:
            return {name: found[name] for name in names if name in found}
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path}: not a whole .npy or .npz file of numbers and text") from None

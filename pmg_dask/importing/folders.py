"""Runs that are folders of .npy files."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_embeddings
from pmg_dask._base.axes import natural_order
from pmg_dask._base.spool import Spool, blocks
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing import containers
from pmg_dask.importing.companions import role_by_name
from pmg_dask.importing.containers import Arrays
from pmg_dask.importing.faults import naming
from pmg_dask.importing.roles import Hints
from pmg_dask.importing.shaping import Shaped, as_matrix


def read_folder(folder: Path, hints: Hints, read: Callable[[Path, str], Any]) -> Arrays:
    """A folder with an .npy per class, or with embeddings.npy, labels.npy and so on."""
    files = {f.stem: f for f in folder.iterdir() if not f.name.startswith(".") and f.is_file()}
    parts = {name: f for name, f in files.items() if f.suffix.lower() == ".npy"}
    if not parts:
        raise InputError("the folder has no .npy files, and no shards of a table")
    roles = {name: role_by_name(file) for name, file in files.items()}
    arrays: Arrays = {n: partial(read, file, roles[n] or "embeddings") for n, file in files.items()}
    named = {name: arrays[name] for name in files if roles[name]}
    shapes = {}
    for name, file in parts.items():
        with naming(file.name):
            shapes[name] = containers.load_npy(file).shape
    if any(roles[name] == "labels" and len(shapes.get(name, [0])) == 1 for name in named):
        return {name: arrays[name] for name in parts} | named
    classes = natural_order(name for name in parts if name not in named or len(shapes[name]) > 1)
    if empty := [name for name in classes if not shapes[name] or not shapes[name][0]]:
        raise InputError(f"{parts[empty[0]].name} has no rows")

    def vectors(file: Path) -> Iterator[np.ndarray]:
        with naming(file.name):
            for start, block in blocks(as_matrix(containers.load_npy(file), hints)):
                yield as_embeddings(block, start)

    # The first rows of all classes show their widths and the type that holds them all.
    firsts = {name: next(vectors(parts[name]))[:1].copy() for name in classes}
    width = firsts[classes[0]].shape[1]
    if other := [name for name in classes if firsts[name].shape[1] != width]:
        raise OptionError(
            f"{parts[classes[0]].name} has {width} columns and {parts[other[0]].name} has "
            f"{firsts[other[0]].shape[1]}: if their columns are samples, pass --transpose"
        )
    spool, ends = Spool(np.concatenate(list(firsts.values())), hints.scratch), []
    for name in classes:
        for block in vectors(parts[name]):
            spool.append(block)
        ends.append(spool.shape[0])
    numbered = all(name.isdecimal() and str(int(name)) == name for name in classes)
    labels = np.repeat(np.array(classes, int if numbered else str), np.diff([0, *ends]))
    extras = {name: named[name] for name in named if name not in classes}
    return extras | {
        "embeddings": lambda: Shaped(spool.shape, spool.__getitem__),
        "labels": labels.copy,
    }

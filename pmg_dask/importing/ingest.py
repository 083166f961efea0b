"""From files and arrays into a store."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace as replace_fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_embeddings, check_shape, cpu_count, to_host
from pmg_dask._base.axes import describe, place
from pmg_dask._base.files import Location
from pmg_dask._base.spool import Spool, blocks
from pmg_dask._base.validation import split_names
from pmg_dask.errors import InputError
from pmg_dask.importing.companions import is_companion
from pmg_dask.importing.roles import NAMES, Hints
from pmg_dask.importing.runfiles import open_run
from pmg_dask.store.classes import Classes, group_rows
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run

_MOST_THREADS = 8


def add_run(
    store: Location,
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    *,
    class_names: Any = None,
    accuracy: Any = None,
    depth: int | None = None,
    replace: bool = False,
    **axes: Any,
) -> bool:
    """Put one run into a store.

    Parameters
    ----------
    store : path or URL
        It is made if need be.
    embeddings : array_like of shape (samples, features)
        They are read in blocks, so a memory map, or an HDF5 or Zarr array, will do.
    labels : array_like of shape (samples,)
        Each row's class, as whole numbers, text or one-hot rows.
    predictions : array_like, optional
        Each row's predicted class, or logits with a column per class.
    class_names : list or dict, optional
        The names of the classes 0, 1, and so on.
    accuracy : dict or list, optional
        Each class's held-out accuracy, in place of that of `predictions`.
    depth : int, optional
        The layer's place in its network, lowest first. Giving another corrects a stored run's.
    replace : bool, default False
        Replace a stored run that has other data, which is otherwise refused.
    **axes : str or int
        The run's place in a study: any of dataset, model, seed, split, layer and epoch.

    Returns
    -------
    bool
        Whether the store changed.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> pmg.add_run("store.zarr", x, labels, predictions, model="vit", split="test")
    True
    >>> pmg.add_run("store.zarr", x, labels, predictions, model="vit", split="test")
    False
    """
    target = Store(store)
    if not hasattr(embeddings, "shape"):
        embeddings = as_embeddings(embeddings)
    check_shape(embeddings.shape)
    classes = group_rows(embeddings.shape[0], labels, predictions, class_names, accuracy)
    rows = _by_class(embeddings, classes, target.folder.scratch())
    ends = np.cumsum([0, *classes.sizes]).tolist()
    run = Run.of(place(axes), (rows[start:stop] for start, stop in pairwise(ends)), classes)
    return target.add(replace_fields(run, depth=depth), rows, classes, replace)


def _by_class(embeddings: Any, classes: Classes, folder: str | None) -> Spool:
    """Check the rows and sort them, reading once from start to end."""
    places = np.argsort(classes.rows)
    spool = None
    for start, given in blocks(embeddings):
        block = to_host(as_embeddings(given, start))
        spool = spool or Spool(block, folder, len(places))
        order = np.argsort(targets := places[start : start + len(block)])
        targets, block = targets[order], block[order]
        cuts = [0, *(np.flatnonzero(np.diff(targets) > 1) + 1).tolist(), len(block)]
        for first, last in pairwise(cuts):
            spool.write(int(targets[first]), block[first:last])
    assert spool is not None
    return spool


def place_files(
    files: Sequence[Path], pattern: str | None, axes: Mapping[str, str | None]
) -> dict[Path, dict[str, str]]:
    """The run that each file is, leaving out files of labels and such that a wildcard caught."""
    for file in files:
        if not file.exists():
            raise InputError(f"{file}: no such file")
    placed: dict[str, tuple[Path, dict[str, str]]] = {}
    for file in [file for file in files if not is_companion(file)] or files:
        given = {name: value for name, value in axes.items() if value}
        name = file.resolve().name.removesuffix(".zarr") if file.is_dir() else file.stem
        run_axes = place({"model": name} | (_match(pattern, file) if pattern else {}) | given)
        other, _ = placed.setdefault(describe(run_axes), (file, run_axes))
        if other != file:
            raise InputError(
                f"{other} and {file} would both be the run {describe(run_axes)}: "
                "tell them apart with --pattern, such as '{model}_{seed}.npz'"
            )
    return dict(placed.values())


def depths_of(layer_order: str, runs: Iterable[Mapping[str, str]]) -> dict[str, int]:
    """Each layer's place in an order such as "stem,block1,head", which must name all the runs'."""
    layers = split_names(layer_order)
    if len(set(layers)) < len(layers):
        raise InputError("--layer-order names a layer twice")
    named = [axes["layer"] for axes in runs if "layer" in axes]
    if not named:
        raise InputError(
            "--layer-order needs each file's layer: give --layer, or {layer} in --pattern"
        )
    for layer in named:
        if layer not in layers:
            raise InputError(f"--layer-order lacks the layer {layer!r}")
    return {layer: depth for depth, layer in enumerate(layers)}


def import_files(
    placed: Mapping[Path, dict[str, str]],
    store: Location,
    hints: Hints,
    depths: Mapping[str, int],
    replace: bool,
) -> Iterator[tuple[Path, bool]]:
    """Import several files at a time, yielding for each whether the store changed."""
    scratch = Store(store).folder.scratch()

    def import_file(file: Path) -> tuple[Path, bool]:
        def fill_in(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda m: placed[file].get(m[1], m[0]), text)

        named: Any = {role: fill_in(text) for role in NAMES if (text := getattr(hints, role))}
        try:
            with open_run(file, replace_fields(hints, scratch=scratch, **named)) as arrays:
                arrays |= placed[file] | {"depth": depths.get(placed[file].get("layer", ""))}
                return file, add_run(store, replace=replace, **arrays)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error

    with ThreadPoolExecutor(min(_MOST_THREADS, cpu_count())) as pool:
        yield from pool.map(import_file, placed)  # an error cancels the files not yet begun


def _match(pattern: str, file: Path) -> dict[str, str]:
    """Read axes off the end of a path. Earlier fields take as much as they can."""
    parts = re.split(r"\{(\w*)\}", pattern)
    fields = parts[1::2]
    place(dict.fromkeys(fields))
    regex = ""
    for i, part in enumerate(parts):
        if i % 2 == 0:
            regex += re.escape(part).replace(r"\*", "[^/]*")
        elif part in parts[1:i:2]:
            regex += f"(?P={part})"
        else:
            regex += f"(?P<{part}>[^/]+)"
    if not (match := re.search(f"(?:^|/){regex}/?$", file.absolute().as_posix() + "/")):
        raise InputError(f"{file}: the name does not fit the pattern {pattern!r}")
    return match.groupdict()

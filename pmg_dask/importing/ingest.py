"""From arrays into a store."""

from collections.abc import Iterator
from dataclasses import replace as replace_fields
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.arrays import as_embeddings, check_shape, to_host
from pmg_dask._base.axes import AXES, place
from pmg_dask._base.files import Location
from pmg_dask._base.spool import Spool, blocks
from pmg_dask.errors import InputError
from pmg_dask.importing.extras import as_ids, extras_of, repeated_rows
from pmg_dask.importing.scores import with_a_column_each
from pmg_dask.store.classes import Classes, group_rows
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run


class Prepared(NamedTuple):
    """A run that has passed its checks, with its rows sorted by class."""

    run: Run
    embeddings: Spool
    classes: Classes
    extras: dict[str, np.ndarray]
    repeats: int  # rows that were left out because their ids show them to be repeats


def add_run(
    store: Location,
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    *,
    class_names: Any = None,
    accuracy: Any = None,
    ids: Any = None,
    groups: Any = None,
    prediction_names: Any = None,
    unlabelled: Any = None,
    trust_predictions: bool = False,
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
        They are read in blocks, so a memory map, or an HDF5 or Zarr array, will do. An xarray
        DataArray with dimensions named as axes, such as ``seed``, gives a run for each value.
    labels : array_like of shape (samples,)
        Each row's class, as whole numbers, text or one-hot rows.
    predictions : array_like, optional
        Each row's predicted class, or its scores: logits, probabilities or sigmoids with a column
        per class, or a binary model's single one.
    class_names : list or dict, optional
        The names of the classes 0, 1, and so on.
    accuracy : dict or list, optional
        Each class's held-out accuracy, in place of that of `predictions`.
    ids : array_like of shape (samples,), optional
        Each row's id or path. A row that repeats another's id and embedding is left out.
    groups : array_like of shape (samples,), optional
        What each row is one of several of, such as its patient or video. Rows of a group are no
        evidence about each other, and a held-out row is a leak if its group was trained on.
    prediction_names : list or dict, optional
        The class that each number, or column, of `predictions` stands for, if the labels number
        them otherwise.
    unlabelled : list, optional
        The labels that mean "no label", whose rows are left out like those with an empty one. If
        unset, -100, and -1 unless the data show it to be a class.
    trust_predictions : bool, default False
        Take predictions even if another pairing of the classes explains them far better.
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
    options = dict(class_names=class_names, prediction_names=prediction_names, depth=depth)
    options |= dict(unlabelled=unlabelled, trust_predictions=trust_predictions)
    arrays = dict(embeddings=embeddings, labels=labels, predictions=predictions)
    arrays |= dict(accuracy=accuracy, ids=ids, groups=groups)
    changed = False
    for own_axes, own_arrays in _along_axes(arrays):
        prepared = prepare(place(own_axes | axes), target.folder.scratch(), **own_arrays, **options)
        changed |= target.add(*prepared[:4], replace)
    return changed


def _along_axes(arrays: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The arrays at each place on those axes of a study that xarray embeddings have."""
    x = arrays["embeddings"]
    axes = [axis for axis in x.dims if axis in AXES] if hasattr(x, "isel") else []
    for index in np.ndindex(*(x.sizes[axis] for axis in axes)):
        at = {axis: x[axis].values[i] for axis, i in zip(axes, index, strict=True)}
        yield (
            at,
            {
                name: each.sel({axis: at[axis] for axis in at if axis in each.dims}).data
                if axes and hasattr(each, "isel")
                else each
                for name, each in arrays.items()
            },
        )


def prepare(
    axes: dict[str, str],
    scratch: str | None,
    *,
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    logits: Any = None,
    ids: Any = None,
    groups: Any = None,
    depth: int | None = None,
    keep: np.ndarray | None = None,
    **labelling: Any,
) -> Prepared:
    """Check a run and sort its rows. `labelling` and `keep` are the arguments of `group_rows`."""
    if not hasattr(embeddings, "shape"):
        embeddings = as_embeddings(embeddings)
    check_shape(embeddings.shape)
    n = embeddings.shape[0]
    keep, repeats = np.ones(n, bool) if keep is None else keep.copy(), np.empty(0, int)
    if ids is not None and (ids := as_ids(ids)).shape == (n,):
        repeats = repeated_rows(embeddings, ids, keep)
        keep[repeats] = False
    predictions, logits = (with_a_column_each(each, labels) for each in (predictions, logits))
    classes = group_rows(n, labels, predictions, **labelling, keep=keep)
    extras = extras_of(n, classes, predictions if logits is None else logits, ids, groups)
    rows = _by_class(embeddings, classes, scratch)
    ends = np.cumsum([0, *classes.sizes]).tolist()
    run = Run.of(axes, (rows[start:stop] for start, stop in pairwise(ends)), classes, extras)
    return Prepared(replace_fields(run, depth=depth), rows, classes, extras, len(repeats))


def _by_class(embeddings: Any, classes: Classes, folder: str | None) -> Spool:
    """Check the rows and sort them, reading once from start to end."""
    places = np.full(embeddings.shape[0], -1)  # where each row goes, if it is kept
    places[classes.rows] = np.arange(len(classes.rows))
    spool = None
    for start, given in blocks(embeddings):
        block = to_host(as_embeddings(given, start))
        spool = spool or Spool(block, folder, len(classes.rows))
        if not np.can_cast(block.dtype, spool.dtype):
            raise InputError(
                f"row {start} is {block.dtype} and the first is {spool.dtype}: use one type"
            )
        targets = places[start : start + len(block)]
        order = np.argsort(targets)[np.count_nonzero(targets < 0) :]
        targets, block = targets[order], block[order]
        cuts = [0, *(np.flatnonzero(np.diff(targets) > 1) + 1).tolist(), len(block)]
        for first, last in pairwise(cuts) if len(block) else ():
            spool.write(int(targets[first]), block[first:last])
    assert spool is not None
    return spool

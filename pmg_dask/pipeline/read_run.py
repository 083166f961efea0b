"""A stored run, as the arrays that it was imported from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask._base.axes import AXES, are_numbers, describe
from pmg_dask._base.console import listed
from pmg_dask._base.files import Location
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.plan.knn_tiles import READ_VALUES, spans
from pmg_dask.plan.selection import Selection, selected_runs
from pmg_dask.results.folder import ResultsFolder
from pmg_dask.store.embeddings import Store


@dataclass(frozen=True)
class StoredRun:
    """Each array has an entry for each row, in the file's order."""

    axes: dict[str, str]
    class_names: list[str]
    rows: np.ndarray
    embeddings: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray | None
    ids: np.ndarray | None
    top_logits: np.ndarray | None
    top_classes: np.ndarray | None


def read_run(store: Location, **axes: Any) -> StoredRun:
    """Read one run of a store, with its rows in the order of the file that it came from.

    Parameters
    ----------
    store : path or URL
        A store, or the results of a sweep of it.
    **axes : str or int
        As many of dataset, model, seed, split, layer and epoch as it takes to name one run.

    Returns
    -------
    StoredRun
        Its ``embeddings``, ``labels`` and ``class_names``, and any ``predictions`` and ``ids``.
        Classes are numbers if all their names are, and otherwise text. ``rows`` has each row's
        number in the file, as tables give it, which skips any that the import left out. A store
        keeps up to 16 ``top_logits`` of a row, highest first, whose classes are ``top_classes``.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> _ = pmg.add_run("store.zarr", np.eye(4), ["b", "a", "b", "a"], model="vit")
    >>> run = pmg.read_run("store.zarr", model="vit")
    >>> run.labels.tolist(), run.embeddings.argmax(axis=1).tolist()
    (['b', 'a', 'b', 'a'], [0, 1, 2, 3])
    """
    for axis in axes.keys() - AXES:
        raise unknown("axis", axis, AXES)
    source = Store(ResultsFolder(store).store() or store)
    run, *others = selected_runs(source, Selection.parse({a: [x] for a, x in axes.items()}))
    if others:
        places = listed([describe(each.axes) for each in [run, *others]])
        raise InputError(f"that could be any of {places}: name more of the axes")

    rows, predictions = source.array(run, "rows"), source.array(run, "predictions")
    assert rows is not None
    order, starts = np.argsort(rows), run.starts
    places_in_file, embeddings = np.argsort(order), np.empty(0)
    for span in spans(run, READ_VALUES, range(len(run.sizes))):
        block = np.concatenate(source.clouds(run, span))
        if not span.start:
            embeddings = np.empty((len(rows), run.width), block.dtype)
        embeddings[places_in_file[starts[span.start] : starts[span.stop]]] = block

    names, extras = source.class_names(run), source.extras(run)
    classes, has_logits = _as_array(names), "top_logits" in extras
    outputs = _as_array(extras["column_names"].tolist()) if has_logits else classes
    return StoredRun(
        axes=run.axes,
        class_names=names,
        rows=rows[order],
        embeddings=embeddings,
        labels=np.repeat(classes[: len(run.sizes)], run.sizes)[order],
        predictions=None if predictions is None else classes[predictions[order]],
        ids=extras["ids"][order] if "ids" in extras else None,
        top_logits=extras["top_logits"][order] if has_logits else None,
        top_classes=outputs[extras["top_columns"][order]] if has_logits else None,
    )


def _as_array(names: list[str]) -> np.ndarray:
    return np.array(names).astype(int if are_numbers(names) else object)

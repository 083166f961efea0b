"""Exact nearest neighbours among rows in memory."""

from typing import Any

import numpy as np

from pmg_dask._base.arrays import Array, as_embeddings, namespace
from pmg_dask._base.devices import on_own_device
from pmg_dask.errors import InputError
from pmg_dask.geometry.nearest import among_themselves
from pmg_dask.measures.sampling import unit_rows


@on_own_device
def neighbours(x: Any, k: int, *, normalize: bool = False) -> tuple[Array, Array]:
    """Find each row's `k` nearest other rows, exactly.

    The answer is that of a float64 search by Euclidean distance, in which the earlier row wins a
    tie. Time grows with the square of the rows, and memory only with their number.

    Parameters
    ----------
    x : array_like of shape (samples, features)
        A NumPy, CuPy or torch array, or a DataFrame. One that is on a GPU is searched there.
    k : int
        Fewer than the rows.
    normalize : bool, default False
        Scale each row to length 1 first, which gives the neighbours by cosine.

    Returns
    -------
    rows, distances : arrays of shape (samples, k)
        Nearest first, on the device of `x`. A row is not its own neighbour, but its copy is.

    Examples
    --------
    >>> import pmg_dask as pmg
    >>> rows, distances = pmg.neighbours([[0], [1], [5]], 1)
    >>> rows.tolist(), distances.tolist()
    ([[1], [0], [1]], [[1.0], [1.0], [4.0]])
    """
    x = as_embeddings(x)
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number from 1 up, not {k!r}")
    if k >= len(x):
        raise InputError(f"k is {k:,}, and each of {len(x):,} rows has only {len(x) - 1:,} others")
    rows, squared = among_themselves(unit_rows(x) if normalize else x, int(k))
    return rows, namespace(x).sqrt(squared)

"""A well-spread subset of a large cloud."""

from typing import Any, NamedTuple

import numpy as np

from pmg_dask.errors import InputError
from pmg_dask.geometry.distances import MERGE_WITHIN
from pmg_dask.parallax.adapters.dispatch import as_points


class Landmarks(NamedTuple):
    rows: np.ndarray
    covering_radius: float
    """The farthest that any point is from its nearest landmark."""


def farthest_points(x: Any, count: int, *, seed: int = 0, first: int | None = None) -> Landmarks:
    """Choose a well-spread subset of a cloud, each row the farthest from those before it.

    Parameters
    ----------
    x : array_like
        One sample per row, of any shape.
    count : int
        The most rows to choose. There are fewer if the cloud has fewer distinct rows.
    seed : int, default 0
        The seed that draws the first row.
    first : int, optional
        The first row, in place of a drawn one.

    Returns
    -------
    Landmarks
        The ``rows``, and the ``covering_radius``: the farthest that any point is from them.

    Examples
    --------
    >>> from pmg_dask.parallax import farthest_points
    >>> farthest_points([[0], [1], [4], [10]], 3, first=0).rows.tolist()
    [0, 3, 2]
    """
    return cover(as_points(x)[0], count, seed, first)[0]


def cover(
    points: np.ndarray, count: int, seed: int, first: int | None
) -> tuple[Landmarks, np.ndarray]:
    """The landmarks, and for each the number of points that are nearest to it."""
    if count < 1 or not 0 <= (first or 0) < len(points):
        raise InputError(f"cannot take {count} landmarks from row {first} of {len(points)} rows")
    rows = [int(np.random.default_rng(seed).integers(len(points))) if first is None else first]
    centred = np.subtract(points, points[rows[0]], dtype=np.float64)
    norms = np.einsum("ij,ij->i", centred, centred)
    nearest = norms.copy()
    owners = np.zeros(len(points), int)
    negligible = MERGE_WITHIN**2 * norms.max()
    while len(rows) < count and nearest[row := int(nearest.argmax())] > negligible:
        squared = norms + norms[row] - 2 * (centred @ centred[row])
        owners[squared < nearest] = len(rows)
        np.minimum(nearest, squared, out=nearest)
        rows.append(row)
    farthest = nearest.max()
    radius = float(np.sqrt(farthest)) if farthest > negligible else 0.0
    return Landmarks(np.array(rows), radius), np.bincount(owners, minlength=len(rows))

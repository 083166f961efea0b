"""A well-spread subset of a large cloud."""

from __future__ import annotations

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
    """Up to `count` distinct rows, each the farthest from those before it.

    The `first` row is by default drawn with `seed`.
    """
    points, _ = as_points(x)
    if count < 1 or not 0 <= (first or 0) < len(points):
        raise InputError(f"cannot take {count} landmarks from row {first} of {len(points)} rows")
    rows = [int(np.random.default_rng(seed).integers(len(points))) if first is None else first]
    centred = np.subtract(points, points[rows[0]], dtype=np.float64)
    norms = np.einsum("ij,ij->i", centred, centred)
    nearest = norms.copy()
    negligible = MERGE_WITHIN**2 * norms.max()
    while len(rows) < count and nearest[row := int(nearest.argmax())] > negligible:
        rows.append(row)
        np.minimum(nearest, norms + norms[row] - 2 * (centred @ centred[row]), out=nearest)
    farthest = nearest.max()
    return Landmarks(np.array(rows), float(np.sqrt(farthest)) if farthest > negligible else 0.0)

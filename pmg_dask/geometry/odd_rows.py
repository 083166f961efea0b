"""Rows that would distort a cloud's geometry: its duplicates, and its wild outliers."""

from typing import NamedTuple

import numpy as np

from pmg_dask.geometry.duplicates import CLUMP_ROWS, close_groups, duplicate_groups
from pmg_dask.geometry.outliers import is_one_row, wild
from pmg_dask.geometry.points import Points
from pmg_dask.geometry.stacking import stack


class OddRows(NamedTuple):
    """Row numbers, in order. Of rows that are copies of each other, the first is not listed."""

    copies: np.ndarray
    wild: np.ndarray


def odd_rows(cloud: np.ndarray) -> OddRows:
    """The rows to leave out. The time grows with rows × features, apart from a quick sweep."""
    stacked = stack([cloud], np)  # from the centre outwards, so that row order plays no part
    points = Points(stacked.points[0], stacked.norms[0], stacked.rows[0])
    distinct = points.one_of_each(close_groups(points, 0.0))
    if len(distinct.rows) < CLUMP_ROWS:
        return OddRows(_others(len(cloud), distinct), np.empty(0, int))
    single = distinct.one_of_each(duplicate_groups(distinct))
    far, central = wild(single)
    if is_one_row(single, far, stacked.origins[0]):
        single = single.one_of_each(np.where(far, np.arange(len(far)), far.argmin()))
        far, central = wild(single)
    return OddRows(_others(len(cloud), single), np.sort(single.rows[far | central]))


def _others(n: int, kept: Points) -> np.ndarray:
    left_out = np.ones(n, bool)
    left_out[kept.rows] = False
    return np.flatnonzero(left_out)

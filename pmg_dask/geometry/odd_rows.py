"""Rows that would distort a cloud's geometry, and rows that are no independent samples of it."""

from typing import NamedTuple

import numpy as np

from pmg_dask.geometry.duplicates import CLUMP_ROWS, close_groups, duplicate_groups
from pmg_dask.geometry.grouping import near_duplicate_groups
from pmg_dask.geometry.outliers import is_one_row, wild
from pmg_dask.geometry.points import Points
from pmg_dask.geometry.stacking import stack


class OddRows(NamedTuple):
    """Row numbers, in order. Of rows that are copies of each other, the first is not listed."""

    copies: np.ndarray
    wild: np.ndarray
    groups: np.ndarray  # for each row, the first of those that it repeats or nearly, or else itself
    spacing: float  # the usual distance between those groups


def odd_rows(cloud: np.ndarray) -> OddRows:
    """Unless rows come in groups, the time grows with rows × features, apart from a quick sweep."""
    stacked = stack([cloud], np)  # from the centre outwards, so that row order plays no part
    points = Points(stacked.points[0], stacked.norms[0], stacked.rows[0])
    everyone = np.arange(len(cloud))
    originals, wild_rows = everyone.copy(), np.empty(0, int)

    def merged(points: Points, groups: np.ndarray) -> Points:
        """One point of each group, which becomes the original of the others' rows."""
        firsts = everyone.copy()
        firsts[points.rows] = points.first_rows(groups)
        originals[:] = firsts[originals]
        return points.where(firsts[points.rows] == points.rows)

    points = merged(points, close_groups(points, 0.0))
    if len(points.rows) >= CLUMP_ROWS:
        points = merged(points, duplicate_groups(points))
        far, central = wild(points)
        if is_one_row(points, far, stacked.origins[0]):
            points = merged(points, np.where(far, np.arange(len(far)), far.argmin()))
            far, central = wild(points)
        wild_rows = np.sort(points.rows[far | central])
    copies = np.flatnonzero(originals != everyone)
    groups, spacing = near_duplicate_groups(points)
    merged(points, groups)
    return OddRows(copies, wild_rows, originals, spacing)

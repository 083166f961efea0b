"""Outliers: rows whose distance is far above what is usual in their class.

`outlier_limit` is the rule. Screening applies it strictly, to distances from the class's centre,
and leaves those *wild* rows out of the geometry. The diagnosis applies it to distances from
neighbours, and only lists the rows. In real classes, rows lie between 0.4 and 3.4 times the median
distance from the centre.
"""

import math
from typing import NamedTuple

import numpy as np

from pmg_dask.geometry.points import Points, middle

_LEAST_ROWS = 5
_CLUSTER_SHARE = 0.05  # so many far rows together are a part of the cloud's shape
_BY_CHANCE = 1e-3  # how often a clean cloud may have a row so close to its centre


class Strictness(NamedTuple):
    ratio: float
    spreads: float


TO_LEAVE_OUT, TO_LIST = Strictness(ratio=4, spreads=4), Strictness(ratio=2, spreads=8)


def outlier_limit(distances: np.ndarray, strictness: Strictness) -> float:
    """median × max(ratio, (median / lower quartile) ** spreads), which outliers hardly move."""
    return middle(distances) * max(strictness.ratio, _variation(distances) ** strictness.spreads)


def _variation(distances: np.ndarray) -> float:
    """Distances vary widely in few dimensions, and hardly at all in many."""
    quartile, median = np.sort(distances)[[len(distances) // 4, len(distances) // 2]]
    return min(median / quartile, 10) if quartile else 10


def wild(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Whether each point is far outside the cloud, and whether it is at the centre of a hollow one.

    In many dimensions, a point at the centre is every other's neighbour, and fills all the holes.
    """
    n = len(points.rows)
    if n < _LEAST_ROWS:
        return np.zeros(n, bool), np.zeros(n, bool)
    from_first = points.from_centre(np.arange(n) == 0)
    radii = points.from_centre(from_first <= 2 * middle(from_first))
    reach = outlier_limit(radii, TO_LEAVE_OUT)
    far = radii > reach
    if far.any():
        probes, apart = points.from_probes
        company = (apart[far[probes]] <= reach).sum(axis=0)
        far &= company < max(3, _CLUSTER_SHARE * len(probes))
    by_chance = (_BY_CHANCE / n) ** math.log2(_variation(radii))
    is_hollow = by_chance > 0.01
    return far, is_hollow & (radii < middle(radii) * min(1 / TO_LEAVE_OUT.ratio, by_chance))


def is_one_row(points: Points, far: np.ndarray, origin: np.ndarray) -> bool:
    """Whether the bulk of a cloud is one row's near-copies, and its far rows are the real ones.

    By distances alone the two look the same. But real rows are about as long as each other.
    """
    if far.sum() < max(_LEAST_ROWS, _CLUSTER_SHARE * len(far)):
        return False
    radii = points.from_centre(~far)
    length = float(np.linalg.norm(origin + points.x[far.argmin()]))
    return (
        TO_LEAVE_OUT.ratio**2 * middle(radii[~far])
        < middle(radii[far])
        < TO_LEAVE_OUT.ratio * length
    )

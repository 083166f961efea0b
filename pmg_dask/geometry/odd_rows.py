"""Rows that would distort a cloud's geometry: copies, near-copies and wild rows.

Every rule is relative to the cloud's own scales. In real classes the closest pair is at least 0.04
of the usual distance to a nearest neighbour, no five rows are within 0.24 of it, and rows lie
between 0.4 and 3.4 times the median distance from the centre.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.geometry.stacking import stack
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step

_PROBES = 48  # rows whose distances to all the others give the cloud's scales
_PAIR = 0.035  # of the usual distance to a nearest neighbour
_CLUMP, _CLUMP_ROWS = 0.25, 5  # the same, for this many rows or more with a gap around them
_INDISTINCT = 0.01  # of the usual distance between rows: closer ones are copies, however many
_WILD = 4  # times the median distance from the centre, or so many times less
_CLUSTER_SHARE = 0.05  # so many far rows together are a part of the cloud's shape
_BY_CHANCE = 1e-3  # how often a clean cloud of few dimensions may have a row so close to another


class OddRows(NamedTuple):
    """Row numbers, in order. Of rows that are copies of each other, the first is not listed."""

    copies: np.ndarray
    wild: np.ndarray


def odd_rows(cloud: np.ndarray) -> OddRows:
    """The rows to leave out. The time grows with rows × features, apart from a quick sweep."""
    stacked = stack([cloud], np)  # from the centre outwards, so that row order plays no part
    points = _Points(stacked.points[0], stacked.norms[0], stacked.rows[0])
    distinct = points.one_of_each(_close_groups(points, 0.0))
    if len(distinct.rows) < _CLUMP_ROWS:
        return OddRows(_others(len(cloud), distinct), np.empty(0, int))
    probes, apart = distinct.from_probes()
    spacing, pair_limit = _spacing(ordered := np.sort(apart, axis=1))
    groups = _close_groups(distinct, pair_limit)
    _join_clumps(groups, probes, apart, ordered, _CLUMP * spacing)
    single = distinct.one_of_each(groups)
    far, central = _wild(single)
    if _is_one_row(single, far, stacked.origins[0]):
        single = single.one_of_each(np.where(far, np.arange(len(far)), far.argmin()))
        far, central = _wild(single)
    return OddRows(_others(len(cloud), single), np.sort(single.rows[far | central]))


class _Points(NamedTuple):
    x: np.ndarray  # float64, with the origin among them
    norms: np.ndarray  # squared
    rows: np.ndarray  # where each was given

    def one_of_each(self, groups: np.ndarray) -> _Points:
        """`groups` has, for each point, the position of one point of its group."""
        if (groups == np.arange(len(groups))).all():
            return self
        first_rows = self.rows.copy()
        np.minimum.at(first_rows, groups, self.rows)
        kept = self.rows == first_rows[groups]
        return _Points(self.x[kept], self.norms[kept], self.rows[kept])

    def from_probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Some evenly spread points, and the distances from each to every point."""
        n = len(self.x)
        probes = np.arange(min(n, _PROBES)) * n // min(n, _PROBES)
        squared = self.norms[probes, None] + self.norms - 2 * self.x[probes] @ self.x.T
        squared[np.arange(len(probes)), probes] = 0
        return probes, np.sqrt(np.maximum(squared, 0, out=squared), out=squared)

    def from_centre(self, members: np.ndarray) -> np.ndarray:
        """Each point's distance from the mean of the members."""
        centre = (members / members.sum()) @ self.x
        return np.sqrt(np.maximum(self.norms + centre @ centre - 2 * self.x @ centre, 0))


def _others(n: int, kept: _Points) -> np.ndarray:
    left_out = np.ones(n, bool)
    left_out[kept.rows] = False
    return np.flatnonzero(left_out)


def _middle(values: np.ndarray) -> float:
    """The upper median, at a tenth of the cost of `np.median` on a few values."""
    return float(np.sort(values)[len(values) // 2])


def _spacing(ordered: np.ndarray) -> tuple[float, float]:
    """The usual distance to a nearest neighbour that is no copy, and how near a copy is.

    `ordered` has each probe's distances, shortest first. Where most rows have copies, the plain
    nearest neighbour is one. So the limit starts high, and falls for as long as it finds
    neighbours close above it.
    """
    probes, n = np.arange(len(ordered)), ordered.shape[1]
    # A third of the way, and not half, so that two clusters are not taken for two rows.
    near, usual = _middle(ordered[:, 1 + n // 20]), _middle(ordered[:, 1 + n // 3])
    limit = max(_PAIR * near, _INDISTINCT * usual)
    while True:
        beyond = np.minimum((ordered <= limit).sum(axis=1), n - 1)
        nearest = ordered[probes, beyond]
        spacing = _middle(nearest)
        if _PAIR * spacing >= 0.9 * limit:
            break
        limit = _PAIR * spacing
    # Samples of a curve or a surface have very close pairs by chance. The ratio of the second
    # distance to the first gives the dimension d, and the chance of a ratio q is about q ** d.
    second = ordered[probes, np.minimum(beyond + 1, n - 1)]
    per_dimension = math.log2(_middle(second / np.maximum(nearest, 1e-300)) or 1)
    return spacing, spacing * min(_PAIR, (_BY_CHANCE / n) ** per_dimension)


@lru_cache(16)
def _direction(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(width)


def _close_groups(points: _Points, limit: float) -> np.ndarray:
    """Group the points that are within `limit` of a group's first.

    On a line of standard normal numbers, a pair's gap is its distance times one such number. So
    only points that lie within five times the limit there need be compared.
    """
    along = points.x @ _direction(points.x.shape[1])
    order = np.argsort(along)
    windows = 5 * limit + 1e-10 * np.sqrt(points.norms[order])  # equal rows may round differently
    groups = np.arange(len(order))
    _sweep(1, points.x, order, along[order], windows, limit**2, groups)
    return groups


@kernel
def _sweep(
    start: int,
    stop: int,
    x: Array,
    order: Array,
    along: Array,
    windows: Array,
    squared_limit: float,
    groups: Array,
) -> None:
    """It is one work item, since each point depends on what the earlier ones took."""
    for _ in range(first_item(start), stop, item_step()):
        for i in range(len(order)):
            a = order[i]
            if groups[a] != a:
                continue
            for j in range(i + 1, len(order)):
                if along[j] - along[i] > windows[i]:
                    break
                b = order[j]
                if groups[b] != b:
                    continue
                room = squared_limit
                for k in range(x.shape[1]):
                    room -= (x[a, k] - x[b, k]) ** 2
                    if room < 0:
                        break
                if room >= 0:
                    groups[b] = a


def _join_clumps(
    groups: np.ndarray, probes: np.ndarray, apart: np.ndarray, ordered: np.ndarray, limit: float
) -> None:
    """Make one group of the rows close to a probe, if the next row is at least twice as far.

    A clump's rows are about equally far from the centre, so all but the smallest hold a probe.
    """
    for i in np.flatnonzero(ordered[:, _CLUMP_ROWS - 1] <= limit):
        distances = ordered[i, _CLUMP_ROWS - 1 :]
        (gaps,) = np.nonzero((distances[:-1] <= limit) & (distances[1:] >= 2 * distances[:-1]))
        if len(gaps):
            members = apart[i] <= distances[gaps[-1]]
            groups[np.isin(groups, groups[members])] = groups[probes[i]]


def _wild(points: _Points) -> tuple[np.ndarray, np.ndarray]:
    """Whether each point is far outside the cloud, and whether it is at the centre of a hollow one.

    In many dimensions, a point at the centre is every other's neighbour, and fills all the holes.
    """
    n = len(points.rows)
    if n < _CLUMP_ROWS:
        return np.zeros(n, bool), np.zeros(n, bool)
    from_first = points.from_centre(np.arange(n) == 0)
    radii = points.from_centre(from_first <= 2 * _middle(from_first))
    quartile, median = np.sort(radii)[[n // 4, n // 2]]
    # Distances from the centre vary widely in few dimensions, and hardly at all in many.
    variation = min(median / quartile, 10) if quartile else 10
    reach = median * max(_WILD, variation**4)
    far = radii > reach
    if far.any():
        probes, apart = points.from_probes()
        company = (apart[far[probes]] <= reach).sum(axis=0)
        far &= company < max(3, _CLUSTER_SHARE * len(probes))
    by_chance = (_BY_CHANCE / n) ** math.log2(variation)
    is_hollow = by_chance > 0.01
    return far, is_hollow & (radii < median * min(1 / _WILD, by_chance))


def _is_one_row(points: _Points, far: np.ndarray, origin: np.ndarray) -> bool:
    """Whether the bulk of a cloud is one row's near-copies, and its far rows are the real ones.

    By distances alone the two look the same. But real rows are about as long as each other.
    """
    if far.sum() < max(_CLUMP_ROWS, _CLUSTER_SHARE * len(far)):
        return False
    radii = points.from_centre(~far)
    length = float(np.linalg.norm(origin + points.x[far.argmin()]))
    return _WILD**2 * _middle(radii[~far]) < _middle(radii[far]) < _WILD * length

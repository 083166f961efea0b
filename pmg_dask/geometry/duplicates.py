"""Duplicates and near-duplicates: rows that are far closer together than neighbours usually are.

`_limit` is the rule. Screening applies it strictly, within one class, since what it finds is left
out of the geometry. The diagnosis applies it more loosely, to a kNN graph, and only lists the rows.

In real classes the closest pair is at least 0.04 of the usual distance to a nearest neighbour, and
no five rows are within 0.24 of it.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.geometry.points import Points, middle
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step

# Shares of the usual distance to a neighbour.
_PAIR = 0.035  # to be left out
_CLUMP, CLUMP_ROWS = 0.25, 5  # the same, for this many rows or more with a gap around them
_LISTED = 0.25

_INDISTINCT = 0.01  # of the usual distance between rows: closer ones are copies, however many
_BY_CHANCE = 1e-3  # how often a clean cloud may lose a row
_LISTED_BY_CHANCE = 2e-4  # the share of clean rows that may be listed


def _limit(spacing: Any, per_dimension: Any, chance: float, most: float) -> Any:
    """The distance below which a pair are duplicates: at `most` this share of the usual `spacing`.

    Samples of a curve or a surface have very close pairs by chance. In d dimensions, a ratio q of
    two distances has a probability of about q ** d, so the share is at most chance ** (1 / d).
    """
    return spacing * np.minimum(most, chance**per_dimension)


def near_duplicates(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The queries of a kNN graph whose first neighbour is a near-duplicate, the nearest first.

    The dimension is each class's own, from the later neighbours, which copies do not disturb.
    """
    first, second, last = distances[:, 0], distances[:, 1], distances[:, -1]
    k, apart = distances.shape[1], second > 0
    limit = np.zeros(len(first))
    if apart.any():
        logs, own = np.log(last[apart] / second[apart]), labels[apart]
        counts = np.bincount(own, minlength=labels.max() + 1)
        middles = np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(logs) - 1)
        medians = np.where(counts > k, logs[np.lexsort((logs, own))][middles], np.median(logs))
        per_dimension = (medians / math.log(k / 1.7))[labels]
        spacing = np.minimum(last, np.median(second[apart]))
        limit = _limit(spacing, per_dimension, _LISTED_BY_CHANCE / k, _LISTED)
    close = np.flatnonzero(first <= limit)
    return close[np.argsort(first[close], kind="stable")]


def duplicate_groups(distinct: Points) -> np.ndarray:
    """For each of a cloud's distinct points, the position of one point of its group."""
    probes, apart = distinct.from_probes()
    spacing, pair_limit = _spacing(ordered := np.sort(apart, axis=1))
    groups = close_groups(distinct, pair_limit)
    _join_clumps(groups, probes, apart, ordered, _CLUMP * spacing)
    return groups


def _spacing(ordered: np.ndarray) -> tuple[float, float]:
    """The usual distance to a nearest neighbour that is no copy, and how near a copy is.

    `ordered` has each probe's distances, shortest first. Where most rows have copies, the plain
    nearest neighbour is one. So the limit starts high, and falls for as long as it finds
    neighbours close above it.
    """
    probes, n = np.arange(len(ordered)), ordered.shape[1]
    # A third of the way, and not half, so that two clusters are not taken for two rows.
    near, usual = middle(ordered[:, 1 + n // 20]), middle(ordered[:, 1 + n // 3])
    limit = max(_PAIR * near, _INDISTINCT * usual)
    while True:
        beyond = np.minimum((ordered <= limit).sum(axis=1), n - 1)
        nearest = ordered[probes, beyond]
        spacing = middle(nearest)
        if _PAIR * spacing >= 0.9 * limit:
            break
        limit = _PAIR * spacing
    # The ratio of the second distance to the first gives the dimension.
    second = ordered[probes, np.minimum(beyond + 1, n - 1)]
    per_dimension = math.log2(middle(second / np.maximum(nearest, 1e-300)) or 1)
    return spacing, float(_limit(spacing, per_dimension, _BY_CHANCE / n, _PAIR))


@lru_cache(16)
def _direction(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(width)


def close_groups(points: Points, limit: float) -> np.ndarray:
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
    for i in np.flatnonzero(ordered[:, CLUMP_ROWS - 1] <= limit):
        distances = ordered[i, CLUMP_ROWS - 1 :]
        (gaps,) = np.nonzero((distances[:-1] <= limit) & (distances[1:] >= 2 * distances[:-1]))
        if len(gaps):
            members = apart[i] <= distances[gaps[-1]]
            groups[np.isin(groups, groups[members])] = groups[probes[i]]

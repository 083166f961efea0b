"""Duplicates and near-duplicates: rows that are far closer together than neighbours usually are.

`near_limit` is the rule. Screening applies it strictly, within one class, since what it finds is
left out of the geometry. The diagnosis applies it more loosely, and only lists the rows.

In real classes the closest pair is at least 0.04 of the usual distance to a nearest neighbour, and
no five rows are within 0.24 of it.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.geometry.points import Points, middle
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step


class Strictness(NamedTuple):
    most: float  # as a share of the usual distance to a neighbour
    chance: float  # how often a clean row may be that close to another
    against: int = -1  # in a dense region, the neighbour whose distance counts as the usual one


IN_A_GROUP = Strictness(most=0.5, chance=5e-4)
TO_LIST = Strictness(most=0.25, chance=2e-5)
_FALSE_DISCOVERIES = 0.01

# For what screening leaves out: shares of the usual distance to a neighbour.
_PAIR = 0.035
_CLUMP, CLUMP_ROWS = 0.25, 5  # for this many rows or more with a gap around them
_INDISTINCT = 0.01  # of the usual distance between rows: closer ones are copies, however many
_BY_CHANCE = 1e-3  # how often a clean cloud may lose a row


def near_limit(spacing: Any, per_dimension: Any, strictness: Strictness) -> Any:
    """The distance below which a pair are duplicates, given the usual `spacing` of neighbours.

    Samples of a curve or a surface have very close pairs by chance. In d dimensions, a ratio q of
    two distances has a probability of about q ** d, so the share is at most chance ** (1 / d).
    """
    return spacing * np.minimum(strictness.most, strictness.chance**per_dimension)


def near_duplicates(
    distances: np.ndarray, labels: np.ndarray, strictness: Strictness
) -> np.ndarray:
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
        spacing = np.minimum(distances[:, strictness.against], np.median(second[apart]))
        limit = near_limit(spacing, per_dimension, strictness)
    close = np.flatnonzero(first <= limit)
    return close[np.argsort(first[close], kind="stable")]


def clearly_nearest(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The queries whose first neighbour is under half as far as their second, and not by chance.

    The chance that is allowed grows with the rows found, as in Benjamini and Hochberg's procedure.
    """
    found = np.arange(len(labels))
    while True:
        chance = _FALSE_DISCOVERIES * len(found) / len(labels)
        fewer = near_duplicates(distances, labels, Strictness(0.5, chance, against=1))
        if len(fewer) in (0, len(found)):
            return fewer
        found = fewer


def duplicate_groups(distinct: Points) -> np.ndarray:
    """For each of a cloud's distinct points, the position of one point of its group."""
    probes, apart = distinct.from_probes
    spacing, pair_limit = _spacing(distinct.ordered)
    groups = close_groups(distinct, pair_limit)
    _join_clumps(groups, probes, apart, distinct.ordered, _CLUMP * spacing)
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
    return spacing, float(near_limit(spacing, per_dimension, Strictness(_PAIR, _BY_CHANCE / n)))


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

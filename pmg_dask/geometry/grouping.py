"""Groups of near-duplicates in a cloud, such as an image's augmented views or a video's frames.

Where most rows come in groups, the usual distance to a neighbour is one within a group. So rows
are judged against the distance *between* groups, which depends in turn on what the groups are. The
limit starts high, and falls until the groups that it makes are far enough apart to justify it.
"""

import math
from typing import NamedTuple

import numpy as np

from pmg_dask.geometry.duplicates import IN_A_GROUP, near_limit
from pmg_dask.geometry.nearest import among_themselves
from pmg_dask.geometry.points import Points, middle

MOST_ROWS = 1_000_000
"""Of a cloud that is searched for groups, which takes time with the square of its rows."""

_LEAST_GROUPS = 10  # with fewer, they are the cloud's clusters
_LEAST_SIGNS = 3  # among the probes
_LINKS = 6  # the neighbours through which a row is joined to its group


class Grouping(NamedTuple):
    groups: np.ndarray  # for each point, the position of one point of its group
    spacing: float  # the usual distance from a point to the nearest of another group


def near_duplicate_groups(points: Points) -> Grouping:
    """By single linkage, so that a chain of frames is one group however far it leads."""
    n = len(points.rows)
    probes, apart = points.from_probes
    ordered = points.ordered
    alone = Grouping(np.arange(n), middle(ordered[:, min(1, n - 1)]))
    if not _LEAST_GROUPS < n <= MOST_ROWS:
        return alone
    near = ordered[:, 1 : 1 + max(2, n // _LEAST_GROUPS)]
    limit = IN_A_GROUP.most * middle(near[:, -1])
    if not _may_have_groups(near, limit):
        return alone
    neighbours, squared = among_themselves(points.x, _LINKS)
    while (linked := squared <= limit**2).any():
        groups = _components(np.nonzero(linked)[0], neighbours[linked], n)
        if _LEAST_GROUPS * middle(np.bincount(groups)[groups[probes]]) > n:
            limit /= 2
            continue
        spacing, per_dimension = _between(groups, probes, apart)
        if (justified := float(near_limit(spacing, per_dimension, IN_A_GROUP))) >= limit:
            return Grouping(groups, spacing)
        limit = min(justified, 0.9 * limit)
    return alone


def _may_have_groups(near: np.ndarray, limit: float) -> bool:
    """From a few points' shortest distances: they are very short, or they jump at a group's end.

    That spares most clouds the search. Their few close pairs show in the run's kNN graph.
    """
    jumps = (near[:, :-1] <= IN_A_GROUP.most * near[:, 1:]).any(axis=1)
    return bool(np.count_nonzero(jumps | (near[:, 0] <= limit / 2)) >= _LEAST_SIGNS)


def _components(rows: np.ndarray, others: np.ndarray, n: int) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(rows), bool), (rows, others)), shape=(n, n))
    components = connected_components(links, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def _between(groups: np.ndarray, probes: np.ndarray, apart: np.ndarray) -> tuple[float, float]:
    """The usual distance to another group, and 1 / the dimension, from its ratio to the next."""
    outside = np.where(groups == groups[probes, None], np.inf, apart)
    first = np.maximum(outside.min(axis=1), 1e-300)
    outside[groups == groups[outside.argmin(axis=1), None]] = np.inf
    return middle(first), math.log2(max(1, middle(outside.min(axis=1) / first)))

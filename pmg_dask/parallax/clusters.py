"""The data's clusters: the wide gaps between them, and the outliers that are no clusters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pmg_dask.parallax.edges import Edges
from pmg_dask.parallax.options import Options

_FEW_ROWS, _FEW_SHARE = 3, 0.001  # up to the larger of these, rows that lie apart are outliers

Merge = tuple[float, int, int]
"""The radius at which two vertices, and so their components, are joined."""


class Gap(NamedTuple):
    """Two clusters, as their vertices, and the radius at which they merge in the data."""

    first: list[int]
    second: list[int]
    radius: float


def merges(edges: Edges, kept: np.ndarray | slice = slice(None)) -> list[Merge]:
    """The edges of a minimum spanning forest of the `kept` edges, shortest first."""
    from scipy.sparse import csgraph, csr_array

    graph = edges.graph
    ends = graph.low[kept].astype(np.int32), graph.high[kept].astype(np.int32)
    lengths = csr_array((edges.radii(graph.squared[kept]), ends), shape=(graph.size,) * 2)
    tree = csgraph.minimum_spanning_tree(lengths).tocoo()
    return sorted(zip(tree.data.tolist(), tree.row.tolist(), tree.col.tolist(), strict=True))


def gaps_and_outliers(
    tree: list[Merge], weights: np.ndarray, extent: float, options: Options
) -> tuple[list[Gap], np.ndarray]:
    """The wide gaps between clusters, widest first, and whether each vertex is an outlier.

    `weights` counts the rows that each vertex stands for. Every point begins as a cluster of its
    own, so a gap's width counts from twice the median radius at which clusters merge.
    """
    n, cutoff = len(weights), options.cutoff or math.inf
    radii = [radius for radius, _, _ in tree] + [cutoff] * (n - 1 - len(tree))
    wide = 2 * np.median(radii) + options.tau * extent
    total = weights.sum()
    few = max(1, min(max(_FEW_ROWS, _FEW_SHARE * total), total / 10))
    gaps, outliers = [], np.zeros(n, bool)
    for radius, first, second in _joining(tree, n):
        if min(radius, cutoff) <= wide:
            continue
        small = [side for side in (first, second) if weights[side] @ ~outliers[side] <= few]
        for side in small:
            outliers[side] = True
        if not small:
            gaps.append(Gap(list(first), list(second), radius))
    return gaps[::-1], outliers


def radius_of_joining(gap: Gap, tree: list[Merge], n: int) -> float:
    """The radius at which a forest first connects one side of a gap with the other."""
    sides = [(0.0, side[0], vertex) for side in (gap.first, gap.second) for vertex in side[1:]]
    ends = {gap.first[0], gap.second[0]}
    for radius, first, second in _joining([*sides, *tree], n):
        if not ends.isdisjoint(first) and radius and not ends.isdisjoint(second):
            return radius
    return math.inf


def _joining(tree: list[Merge], n: int) -> Iterator[tuple[float, list[int], list[int]]]:
    """The two components that each merge joins, the smaller first, and last those left apart."""
    component = [[vertex] for vertex in range(n)]
    for radius, a, b in tree:
        if component[a] is component[b]:
            continue
        smaller, larger = sorted([component[a], component[b]], key=len)
        yield radius, smaller, larger
        larger += smaller
        for vertex in smaller:
            component[vertex] = larger
    *others, largest = sorted({id(each): each for each in component}.values(), key=len)
    for other in others:
        yield math.inf, other, largest

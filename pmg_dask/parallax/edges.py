"""The pairs of points up to a cutoff, and where along them a model says no."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask.geometry.distances import distances
from pmg_dask.geometry.stacking import stack
from pmg_dask.parallax import budget
from pmg_dask.parallax.options import TIE, Options
from pmg_dask.parallax.oracle import Oracle
from pmg_dask.topology.graph import Graph


@dataclass(frozen=True)
class Edges:
    graph: Graph
    rows: np.ndarray  # each vertex's row of the data
    unit: float  # the radius of an edge whose squared length in the graph is 1
    extent: float  # half the diameter

    def radii(self, squared: Any) -> np.ndarray:
        return np.sqrt(squared, dtype=np.float64) * self.unit


def list_edges(x: np.ndarray, rows: np.ndarray, options: Options) -> Edges:
    """Every pair of distinct points among `rows` that is within the cutoff."""
    stacked = stack([x[rows]], np)
    between = distances(stacked, 0, keep_matrix=True)
    assert between.matrix is not None
    n, unit = len(rows), float(stacked.units[0]) / 2
    matrix, distinct = between.matrix[0, :n, :n], ~between.repeated[0]
    if not distinct.all():
        matrix = matrix[np.ix_(distinct, distinct)]
    longest = min(options.cutoff * (1 + TIE) / unit, 4.0) if options.cutoff else 4.0
    near = matrix <= longest**2  # no distance is above 2 units, and the diagonal is infinite
    budget.check_graph(near, options)
    earlier = [np.flatnonzero(line[:vertex]).astype(np.uint16) for vertex, line in enumerate(near)]
    low = np.concatenate(earlier)
    high = np.repeat(np.arange(len(near), dtype=np.uint16), list(map(len, earlier)))
    graph = Graph(len(near), low, high, matrix[high, low])
    return Edges(graph, rows[stacked.rows[0][distinct]], unit, float(between.diameters[0]) / 2)


def half_diameter(x: np.ndarray) -> float:
    return float(distances(stack([x], np), 0, keep_matrix=False).diameters[0]) / 2


def coarse_to_fine(samples: int) -> list[float]:
    """The fractions k / (samples + 1), midpoint first and then halving each gap in turn."""
    gaps, fractions = [(0, samples + 1)], []
    for start, end in gaps:
        if end - start > 1:
            middle = (start + end) // 2
            fractions.append(middle / (samples + 1))
            gaps += [(start, middle), (middle, end)]
    return fractions


def first_rejected(
    oracle: Oracle, x: np.ndarray, low: np.ndarray, high: np.ndarray, fractions: Iterable[float]
) -> np.ndarray:
    """For each segment from row `low` to row `high`, the first of `fractions` that is rejected.

    It is NaN where none is. Each round asks about one fraction of all the segments still left.
    """
    placed = oracle.region.place(x)
    exits = np.full(len(low), np.nan, np.float32)
    left, low, high = np.arange(len(low)), low.astype(np.int32), high.astype(np.int32)
    for t in fractions:
        accepted = oracle.between(placed, low, high, t)
        if not accepted.all():
            exits[left[~accepted]] = t
            left, low, high = left[accepted], low[accepted], high[accepted]
    return exits

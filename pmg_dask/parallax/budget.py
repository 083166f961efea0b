"""Refusing a check that would not fit in memory, before any edge is queried."""

import math

import numpy as np

from pmg_dask._base.memory import free_memory
from pmg_dask.errors import InputError
from pmg_dask.parallax.options import Options
from pmg_dask.topology.homology import DENSE_POINTS

MOST_POINTS = 30_000
"""Ripser numbers tetrahedra in 55 bits, which is enough for this many vertices."""

_PAIR_BYTES = 6  # the distance matrix, its mask and the edge lists in the making
_EDGE_BYTES = 200  # here and in Ripser
_TRIANGLE_BYTES = 16  # Ripser's H2 depends on the shape: 1 to 14 on embeddings and cyclo-octane


def working_bytes(rows: int, width: int, options: Options) -> int:
    """About the most memory that a check needs. With a cutoff, that is before its edges."""
    n = options.points(rows)
    data = 16 * rows * width * (n < rows) + 24 * n * width
    if options.cutoff:
        return data + _graph_bytes(n, 0, 0, options)
    return data + _graph_bytes(n, math.comb(n, 2), math.comb(n, 3), options)


def check_request(rows: int, width: int, options: Options) -> None:
    n = options.points(rows)
    if n > MOST_POINTS:
        raise InputError(f"parallax takes up to {MOST_POINTS:,} points, not {n:,}: use landmarks")
    _require(working_bytes(rows, width, options), f"{n:,} points", options)


def check_graph(adjacent: np.ndarray, options: Options) -> None:
    """A cutoff's edges are counted, and its triangles estimated from a sample of the points."""
    if not options.cutoff:
        return
    n, edges = len(adjacent), int(np.count_nonzero(adjacent)) // 2
    rng, corners = np.random.default_rng(0), []
    for vertex in rng.integers(n, size=256 if options.max_dim == 2 else 1):
        if len(around := np.flatnonzero(adjacent[vertex])):
            a, b = rng.choice(around, (2, 64))
            corners.append(adjacent[a, b].mean() * len(around) ** 2 / 2)
    triangles = int(sum(corners) / 256 * n / 3)
    needed = _graph_bytes(n, edges, triangles, options)
    _require(needed, f"{n:,} points and {edges:,} edges", options)


def _graph_bytes(n: int, edges: int, triangles: int, options: Options) -> int:
    pairs = (_PAIR_BYTES + 8 * (options.path == "diagonal")) * n**2
    pairs += 8 * min(n, DENSE_POINTS) ** 2 * (options.max_dim == 2)
    return pairs + _EDGE_BYTES * edges + _TRIANGLE_BYTES * triangles * (options.max_dim == 2)


def _require(needed: int, what: str, options: Options) -> None:
    free = options.memory_gib or free_memory() / 2**30
    if needed > free * 2**30:
        raise InputError(
            f"parallax on {what}, up to H{options.max_dim}, needs about {needed / 2**30:,.2f} GiB "
            f"of memory and has {free:,.2f}: use fewer landmarks, a lower cutoff or a lower max_dim"
        )

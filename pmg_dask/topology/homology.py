"""The persistence of a graph. Ripser finds it, apart from the graphs on which it is slow."""

import importlib.util

import numpy as np

# The ripser package's compiled core. Its Python front end would import scikit-learn into every
# worker, and sort each graph again.
from pyRipser import doRipsFiltrationDMSparse

from pmg_dask.topology import annotation
from pmg_dask.topology.graph import Graph

_SMALL = 512  # edges, with which any engine is quick
_LOOKED_AT = 256  # edges, which show whether a graph is crowded
DENSE_POINTS = 4000  # whose full matrix RedZeD may be given
_HAS_REDZED = bool(importlib.util.find_spec("redzed_tda"))  # it has no wheels for ARM Linux


def bars(graph: Graph, max_dim: int) -> list[np.ndarray]:
    """The clique complex's (birth, death) pairs over Z/2, for each dimension up to `max_dim`.

    They are in the graph's own weights, in no set order. A class that never dies has an infinite
    death, and bars of no length are left out. A `sparse_graphs` graph is exact up to H1.
    """
    if max_dim == 2 and _HAS_REDZED and len(graph.low) > _SMALL and graph.size <= DENSE_POINTS:
        return _by_redzed(graph)
    low, high = graph.low.astype(np.intc), graph.high.astype(np.intc)
    weights = graph.squared.astype(np.float32)
    result = doRipsFiltrationDMSparse(low, high, weights, graph.size, max_dim, np.inf, 2)
    return [np.array(pairs, float).reshape(-1, 2) for pairs in result["births_and_deaths_by_dim"]]


def h1_bars(graph: Graph) -> np.ndarray:
    """The (birth, death) pairs over Z/2, as squared lengths, longest bar first.

    Squaring keeps the order of the edges, and so the pairs.
    """
    loops = annotation.loops(graph) if _is_crowded(graph) else bars(graph, 1)[1]
    births, deaths = np.sqrt(loops).T
    return loops[np.lexsort((births, births - deaths))]


def _is_crowded(graph: Graph) -> bool:
    """Ties, or many triangles on each edge, make Ripser up to a hundred times slower.

    In real classes, an edge's less busy end has about 1.7 ∛n edges.
    """
    if len(graph.low) <= _SMALL:
        return False
    if 2 * len(set(graph.squared[-_LOOKED_AT:].tolist())) < _LOOKED_AT:
        return True
    degrees = np.bincount(np.concatenate([graph.low, graph.high]))
    crowding = np.minimum(degrees.take(graph.low), degrees.take(graph.high)).mean()
    return bool(crowding > 2.3 * graph.size ** (1 / 3))


def _by_redzed(graph: Graph) -> list[np.ndarray]:
    """For H2 it is some twenty times faster. It takes a full matrix, of finite lengths."""
    from redzed_tda import rips

    weights = graph.squared.astype(np.float32)
    longest = float(weights.max())
    matrix = np.full((graph.size, graph.size), 2 * longest + 1)
    matrix[graph.low, graph.high] = matrix[graph.high, graph.low] = weights
    np.fill_diagonal(matrix, 0)
    by_dimension = [
        np.reshape(pairs, (-1, 2)) for pairs in rips(matrix, maxdim=2, threshold=longest)
    ]
    return [pairs[pairs[:, 1] > pairs[:, 0]] for pairs in by_dimension]

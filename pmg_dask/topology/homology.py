"""Ripser."""

from __future__ import annotations

import numpy as np

# The ripser package's compiled core. Its Python front end would import scikit-learn into every
# worker, and sort each graph again.
from pyRipser import doRipsFiltrationDMSparse

from pmg_dask.topology.graph import Graph


def bars(graph: Graph, max_dim: int) -> list[np.ndarray]:
    """The clique complex's (birth, death) pairs over Z/2, for each dimension up to `max_dim`.

    They are in the graph's own weights, in no set order. A class that never dies has an infinite
    death, and bars of no length are left out. A `sparse_graphs` graph is exact up to H1.
    """
    low, high = graph.low.astype(np.intc), graph.high.astype(np.intc)
    weights = graph.squared.astype(np.float32)
    result = doRipsFiltrationDMSparse(low, high, weights, graph.size, max_dim, np.inf, 2)
    return [np.array(pairs, float).reshape(-1, 2) for pairs in result["births_and_deaths_by_dim"]]


def h1_bars(graph: Graph) -> np.ndarray:
    """The (birth, death) pairs over Z/2, as squared lengths, longest bar first.

    Squaring keeps the order of the edges, and so the pairs.
    """
    loops = bars(graph, 1)[1]
    births, deaths = np.sqrt(loops).T
    return loops[np.lexsort((births, births - deaths))]

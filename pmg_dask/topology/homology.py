"""Ripser."""

from __future__ import annotations

import numpy as np

# The ripser package's compiled core. Its Python front end would import scikit-learn into every
# worker, and sort each graph again.
from pyRipser import doRipsFiltrationDMSparse

from pmg_dask.topology.graph import Graph


def h1_bars(graph: Graph) -> np.ndarray:
    """The (birth, death) pairs over Z/2, as squared lengths, longest bar first.

    Squaring keeps the order of the edges, and so the pairs.
    """
    low, high = graph.low.astype(np.intc), graph.high.astype(np.intc)
    found = doRipsFiltrationDMSparse(low, high, graph.squared.copy(), graph.size, 1, np.inf, 2)
    bars = np.array(found["births_and_deaths_by_dim"][1]).reshape(-1, 2)
    births, deaths = np.sqrt(bars).T
    return bars[np.lexsort((births, births - deaths))]

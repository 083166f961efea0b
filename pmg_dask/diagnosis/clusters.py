"""Whether a class falls apart: the connected components of its kNN graph."""

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import WholeRun

_LEAST_SHARE = 0.1  # of the class, for a part to count as a cluster of its own


def _clusters(run: RunView, settings: Settings) -> list[Outcome]:
    """It is at least 1, and unknown for a class of which only a sample were queries."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    k, n, count = settings.purity_k, len(run.labels), len(run.sizes)
    if why_no_purity(run, k):
        return [Outcome()] * len(run.classes)
    graph = run.knn.among(run.usable)
    own, neighbours = run.labels[graph.queries], graph.neighbours[:, :k]
    within = run.labels[neighbours] == own[:, None]
    edges = graph.queries[np.nonzero(within)[0]], neighbours[within]
    links = coo_array((np.ones(len(edges[0]), bool), edges), shape=(n, n))
    components = connected_components(links, directed=False)[1][graph.queries]
    _, firsts, components, sizes = np.unique(components, True, True, True)
    usable = np.bincount(run.labels[run.usable], minlength=count)
    # Rows that are strewn among other classes are unconnected too, and are no cluster.
    is_dense = np.bincount(components, within.mean(axis=1)) >= 0.5 * sizes
    is_large = is_dense & (sizes > k) & (sizes >= _LEAST_SHARE * usable[own[firsts]])
    clusters = np.maximum(np.bincount(own[firsts][is_large], minlength=count), 1)
    is_known = (np.bincount(own, minlength=count) == usable) & (usable > 0)
    return [Outcome({"clusters": float(clusters[c])} if is_known[c] else {}) for c in run.classes]


CLUSTERS = WholeRun(
    name="clusters",
    version=1,
    reads=Reads.KNN,
    function=_clusters,
    figures={"clusters": "Large parts of the class between which no row has a neighbour"},
)

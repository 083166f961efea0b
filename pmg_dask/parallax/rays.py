"""What lies off the edges: the room around each point, and the detour around each obstacle."""

import math

import numpy as np

from pmg_dask.parallax.edges import Edges, first_rejected
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.oracle import Oracle

_BALL_STEPS = np.arange(1, 17) / 16
_BALL_PASSES = 3  # each is 16 times finer than the last
_BALL_VALUES = 2**18
_DISC_STEPS = 64  # by default, over half the diameter


def directions(rng: np.random.Generator, count: int, width: int) -> np.ndarray:
    return _normalised(rng.standard_normal((count, width)))


def _normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def ball_radius(
    oracle: Oracle, x: np.ndarray, edges: Edges, exits: np.ndarray, options: Options
) -> float:
    """λ_ball from above: the least distance from a point to anything seen to be rejected.

    Besides the edges, it walks random rays, for no more than the diameter.
    """
    left = ~np.isnan(exits)
    t = exits[left].astype(np.float64)
    seen = 2 * np.minimum(t, 1 - t) * edges.radii(edges.graph.squared[left])
    best = float(seen.min(initial=math.inf))
    rng = np.random.default_rng([options.random_seed, 1])
    total = len(x) * options.directions
    block = max(1, _BALL_VALUES // x.shape[1])  # not the batch size, which must change no result
    for first in range(0, total, block):
        origins = x[np.arange(first, min(total, first + block)) % len(x)]
        ways = directions(rng, *origins.shape)
        start, length = 0.0, min(best, 2 * edges.extent)
        for _ in range(_BALL_PASSES):
            ends = [origins + start * ways, origins + (start + length) * ways]
            rays = np.arange(len(ways))
            joined = np.concatenate(ends, dtype=x.dtype)
            hits = first_rejected(oracle, joined, rays, rays + len(rays), _BALL_STEPS.tolist())
            if np.isnan(hits).all():
                break
            nearest = float(np.nanmin(hits))
            best = start + nearest * length
            length /= len(_BALL_STEPS)
            start = best - length
            origins, ways = origins[hits == nearest], ways[hits == nearest]
    return best


def route_radii(edges: Edges, exits: np.ndarray) -> np.ndarray:
    """ρ_K from above, for each rejected edge: half the shortest route over accepted edges."""
    from scipy.sparse import csgraph, csr_array

    graph, kept = edges.graph, np.isnan(exits)
    ends = graph.low[kept].astype(np.int32), graph.high[kept].astype(np.int32)
    accepted = csr_array((edges.radii(graph.squared[kept]), ends), shape=(graph.size,) * 2)
    sources, which = np.unique(graph.low[~kept], return_inverse=True)
    return csgraph.dijkstra(accepted, directed=False, indices=sources)[which, graph.high[~kept]]


def disc_radii(
    oracle: Oracle,
    x: np.ndarray,
    edges: Edges,
    exits: np.ndarray,
    routes: np.ndarray,
    options: Options,
) -> np.ndarray:
    """ρ_K from below, for each rejected edge, given its upper bound in `routes`.

    A disc grows across the edge, about its rejected sample, until part of it is accepted. Any
    route has to pass outside the disc. About the midpoint, that gives √(ρ_V² + r²).
    """
    if x.shape[1] == 1:  # there is no way round
        return routes
    left = np.flatnonzero(~np.isnan(exits))
    spokes = 2 if x.shape[1] == 2 else options.directions // 2 * 2
    step = options.disc_step or edges.extent / _DISC_STEPS
    steps = math.ceil(2 * edges.extent / step)
    rng = np.random.default_rng([options.random_seed, 2])
    bounds = np.empty(len(left))
    block = max(1, 4 * oracle.batch_size // spokes)
    for first in range(0, len(left), block):
        part = slice(first, first + block)
        which = left[part]
        a, t = x[edges.graph.low[which]], exits[which].astype(np.float64)
        along = np.subtract(x[edges.graph.high[which]], a, dtype=np.float64)
        centres = a + t[:, None] * along
        rims = centres[:, None] + steps * step * _across(rng, _normalised(along), spokes)
        joined = np.concatenate([centres, rims.reshape(-1, x.shape[1])], dtype=x.dtype)
        placed = oracle.region.place(joined)
        bound = edges.radii(edges.graph.squared[which])
        before, after = 2 * t * bound, 2 * (1 - t) * bound
        enough = np.minimum(routes[part], 2 * (options.cutoff or math.inf))
        growing = np.arange(len(which), dtype=np.int32)
        for k in range(1, steps + 1):
            tips = len(which) + spokes * growing[:, None] + np.arange(spokes, dtype=np.int32)
            accepted = oracle.between(placed, growing.repeat(spokes), tips.ravel(), k / steps)
            growing = growing[~accepted.reshape(-1, spokes).any(axis=1)]
            legs = np.hypot(before[growing], k * step) + np.hypot(after[growing], k * step)
            bound[growing] = legs / 2
            growing = growing[bound[growing] < enough[growing]]
            if not len(growing):
                break
        bounds[part] = bound
    return np.minimum(bounds, routes)


def _across(rng: np.random.Generator, along: np.ndarray, spokes: int) -> np.ndarray:
    """Unit vectors at right angles to each row of `along`, in opposite pairs."""
    count, width = along.shape
    along = along.repeat(spokes // 2, axis=0)
    ways = directions(rng, len(along), width)
    ways = _normalised(ways - np.einsum("ij,ij->i", ways, along)[:, None] * along)
    ways = ways.reshape(count, -1, width)
    return np.concatenate([ways, -ways], axis=1)

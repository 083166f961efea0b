"""A graph of a few edges per point whose clique complex has the Rips complex's H1 at every scale.

It holds the edges that can give birth to a loop (those with an empty lune), the edges that can
kill one (those whose lune is in several pieces), and enough earlier edges to fill a triangle on
each. docs/internals.md has the argument; `lunes` has the terms.
"""

from dataclasses import dataclass

import numpy as np

from pmg_dask._base.arrays import Array, namespace, to_host
from pmg_dask.kernels import kernel
from pmg_dask.kernels.launch import repeat_until_settled
from pmg_dask.kernels.primitives import (
    first_item,
    item_step,
    lowest_bit,
    set_bits,
    whole,
)
from pmg_dask.topology.core import core_neighbour
from pmg_dask.topology.levels import LEVELS, cut_into_levels, place_of
from pmg_dask.topology.lunes import before, bit, first_in_lune, keep, keep_if_needed, rank


@dataclass(frozen=True)
class Graph:
    """Distinct edges `low` < `high`, with float32 squared lengths."""

    size: int
    low: np.ndarray
    high: np.ndarray
    squared: np.ndarray


def graph_bytes(n: int) -> int:
    """The memory that `sparse_graphs` needs for one cloud: a bit per pair in each bitset."""
    return (n + 127) ** 2 * (LEVELS + 3) // 8


def sparse_graphs(matrix: Array, sizes: np.ndarray) -> list[Graph]:
    """One graph per matrix of float32 squared distances.

    `matrix` has shape (clouds, N, N) with N a multiple of 64 up to 65,536, and is infinite on the
    diagonal and beyond each cloud's size. Any numbering works; centre first is the fastest.
    """
    xp = namespace(matrix)
    clouds, side, _ = matrix.shape
    words = side // 64
    lengths = matrix.view(xp.int32)
    limits, bitsets, fringes, bounds = cut_into_levels(matrix, sizes)

    kept = xp.zeros((clouds, side, words), xp.uint64)  # CUDA has no atomics for int64
    items = clouds * bounds.shape[1] * side
    _keep_from_fringe(items, lengths, bitsets, bounds, fringes, kept)
    _keep_from_core(items, lengths, bitsets, bounds, fringes, kept, xp.zeros_like(kept))
    done = xp.zeros(kept.shape, xp.int64)

    def add_sides(changed: Array) -> None:
        _keep_sides(clouds * side, lengths, limits, bitsets, bounds, kept, done, changed)

    repeat_until_settled(kept, add_sides)

    counts = xp.empty(clouds * side, xp.int64)
    nothing = xp.empty((3, 0), xp.int32)
    _list_edges(clouds * side, lengths, done, counts, nothing)
    ends = xp.cumsum(counts)
    cuts = [0, *to_host(ends[side - 1 :: side]).tolist()]
    edges = xp.empty((3, cuts[-1]), xp.int32)
    _list_edges(clouds * side if cuts[-1] else 0, lengths, done, ends - counts, edges)
    edges = to_host(edges)
    # Ripser is a fifth faster with the central vertices last.
    low, high = (np.repeat(sizes - 1, np.diff(cuts)) - edges[:2]).astype(np.uint16)
    squared = edges[2].view(np.float32)
    return [
        Graph(n, low[i:j], high[i:j], squared[i:j])
        for n, i, j in zip(sizes.tolist(), cuts, cuts[1:], strict=False)
    ]


def thinned(graph: Graph) -> Graph:
    """A graph of few edges with the same H0 and H1 at every scale, or this one if it has few.

    Its weights need not be distances. Edges that it lacks count as longer than all the others.
    """
    n, side = graph.size, -(-graph.size // 64) * 64
    if len(graph.low) < n * max(40, n / 40):
        return graph
    lacking = np.float32(2 * graph.squared.max() + 1)
    matrix = np.full((side, side), np.inf, np.float32)
    matrix[:n, :n] = lacking
    matrix[graph.low, graph.high] = matrix[graph.high, graph.low] = graph.squared
    np.fill_diagonal(matrix, np.inf)
    (sparse,) = sparse_graphs(matrix[None], np.array([n]))
    real = sparse.squared < lacking
    return Graph(n, sparse.low[real], sparse.high[real], sparse.squared[real])


@kernel
def _keep_from_fringe(
    start: int,
    stop: int,
    lengths: Array,
    bitsets: Array,
    bounds: Array,
    fringes: Array,
    kept: Array,
) -> None:
    """Examine every edge with an end in the fringe of its level."""
    words = bitsets.shape[3]
    for item in range(first_item(start), stop, item_step()):
        cloud, lower, upper, a = place_of(item, bitsets, bounds)
        fringe = fringes[cloud, lower]
        if (whole(fringe[a >> 6]) & bit(a)) == 0:
            continue
        shorter = bitsets[cloud, lower]
        within = bitsets[cloud, upper]
        for word in range(words):
            earlier = before(a, word) if word <= a >> 6 else whole(0)
            rest = within[a, word] & ~shorter[a, word] & (earlier | ~whole(fringe[word]))
            while rest != 0:
                b = 64 * word + lowest_bit(rest)
                rest ^= bit(b)
                keep_if_needed(lengths[cloud], shorter, within, kept[cloud], a, b)


@kernel
def _keep_from_core(
    start: int,
    stop: int,
    lengths: Array,
    bitsets: Array,
    bounds: Array,
    fringes: Array,
    kept: Array,
    seen: Array,
) -> None:
    """Examine an edge within the core only if its lune has a fringe vertex cut off from the core.

    Its lune is never empty, and the pieces that reach into the core bound no live loop.
    """
    words = bitsets.shape[3]
    for item in range(first_item(start), stop, item_step()):
        cloud, lower, upper, a = place_of(item, bitsets, bounds)
        fringe = fringes[cloud, lower]
        if (whole(fringe[a >> 6]) & bit(a)) != 0:
            continue
        shorter = bitsets[cloud, lower]
        within = bitsets[cloud, upper]
        low = whole(0)
        high = a >> 6
        while low <= high and within[a, low] == shorter[a, low]:
            low += 1
        while low <= high and ((within[a, high] ^ shorter[a, high]) & before(a, high)) == 0:
            high -= 1
        link = whole(-1)  # a neighbour of a and v in the core, which clears many edges at once
        for outer in range(words if low <= high else whole(0)):
            outliers = within[a, outer] & whole(fringe[outer])
            while outliers != 0:
                v = 64 * outer + lowest_bit(outliers)
                outliers ^= bit(v)
                if link >= 0 and (shorter[v, link >> 6] & bit(link)) == 0:
                    link = whole(-1)
                for word in range(low, high + 1):
                    rest = within[v, word] & (within[a, word] ^ shorter[a, word])
                    if rest == 0:
                        continue
                    rest &= ~whole(fringe[word] | seen[cloud, a, word]) & before(a, word)
                    if link >= 0:
                        rest &= ~shorter[link, word]
                    while rest != 0:
                        b = 64 * word + lowest_bit(rest)
                        rest ^= bit(b)
                        link = core_neighbour(shorter, fringe, a, b, v)
                        if link >= 0:
                            rest &= ~shorter[link, word]
                        else:
                            set_bits(seen[cloud, a], word, bit(b))
                            keep_if_needed(lengths[cloud], shorter, within, kept[cloud], a, b)


@kernel
def _keep_sides(
    start: int,
    stop: int,
    lengths: Array,
    limits: Array,
    bitsets: Array,
    bounds: Array,
    kept: Array,
    done: Array,
    changed: Array,
) -> None:
    """Give each kept edge a triangle with a vertex of its lune, adding as few sides as possible."""
    if changed[0] == 0:
        return
    side = bitsets.shape[2]
    for item in range(first_item(start), stop, item_step()):
        cloud = item // side
        a = side - 1 - item % side  # sides mostly lead inwards, to vertices still to come
        matrix = lengths[cloud]
        edges = kept[cloud]
        for word in range(a >> 6, -1, -1):
            rest = whole(edges[a, word]) & ~done[cloud, a, word] & before(a, word)
            while rest != 0:
                b = 64 * word + lowest_bit(rest)
                done[cloud, a, word] |= bit(b)
                if first_in_lune(matrix, a, b, edges[a], edges[b]) < 0:
                    level = whole(0)
                    while limits[cloud, bounds[cloud, level, 1]] <= rank(matrix, a, b):
                        level += 1
                    within = bitsets[cloud, bounds[cloud, level, 1]]
                    v = first_in_lune(matrix, a, b, edges[a], within[b])
                    if v < 0:
                        v = first_in_lune(matrix, a, b, within[a], edges[b])
                    if v < 0:
                        v = first_in_lune(matrix, a, b, within[a], within[b])
                    if v >= 0:
                        keep(edges, a, v)
                        keep(edges, b, v)
                        changed[1] = 1
                rest = whole(edges[a, word]) & ~done[cloud, a, word] & before(a, word)


@kernel
def _list_edges(
    start: int, stop: int, lengths: Array, done: Array, places: Array, edges: Array
) -> None:
    """Write each vertex's edges from its place on. With no room in `edges`, count them instead."""
    side = done.shape[1]
    counting = edges.shape[1] == 0
    for item in range(first_item(start), stop, item_step()):
        cloud = item // side
        a = item % side
        at = whole(0) if counting else whole(places[item])
        for word in range((a >> 6) + 1):
            rest = done[cloud, a, word]
            while rest != 0:
                b = 64 * word + lowest_bit(rest)
                rest ^= bit(b)
                if not counting:
                    edges[0, at] = a
                    edges[1, at] = b
                    edges[2, at] = lengths[cloud, a, b]
                at += 1
        places[item] = at

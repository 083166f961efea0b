"""H1 of a graph's clique complex by annotations, for the dense graphs on which Ripser is slow.

Edges are added from the shortest. One that closes a loop and lies in no triangle is *alive*: it
stands for that loop. Every other edge is *annotated* with the set of edges whose loops add up to
its own, over Z/2. The first triangle on an edge gives it the sum of the other two sides. Any
further triangle whose three sides do not cancel kills the youngest loop in their sum, and that edge
is annotated with the rest. This is the method of Dey, Fan and Wang.

An annotation may name edges that have died since. It is brought up to date when it is next used.
"""

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import inline, kernel
from pmg_dask.kernels.primitives import first_item, item_step, lowest_bit, whole
from pmg_dask.topology.graph import Graph
from pmg_dask.topology.lunes import bit

_FIRST_ROOM = 8  # entries of annotations, for each edge

# The columns of the table of edges. Its last row is for the triangle at hand.
_ENDS, _BEGIN, _COUNT, _STATE, _DEATH, _ODD = range(6)
_UNSEEN, _ANNOTATED, _ALIVE = range(3)


def loops(graph: Graph) -> np.ndarray:
    """The (birth, death) pairs of positive length, in the graph's weights and in no set order."""
    n, count = graph.size, len(graph.low)
    # Ties go in the order in which the sparse graph was built: at central vertices first.
    inner, outer = n - 1 - graph.high.astype(np.int64), n - 1 - graph.low.astype(np.int64)
    order = np.argsort(graph.squared.view(np.int32).astype(np.int64) << 32 | inner << 16 | outer)
    edges = np.zeros((count + 1, 6), np.int64)
    edges[:count, _ENDS] = (inner << 16 | outer)[order]
    slots = np.full(2 ** (3 * count).bit_length(), -1, np.int32)
    adjacent, roots = np.zeros((n, -(-n // 64)), np.int64), np.arange(n)
    path = np.empty((count + 2, 2), np.int64)
    entries, progress = np.empty(_FIRST_ROOM * (count + 8), np.int32), np.zeros(2, np.int64)
    while True:
        _add_edges(1, edges, slots, adjacent, roots, path, entries, progress)
        if progress[0] == count:
            break
        entries = _with_more_room(edges, entries, progress)
    weights = np.append(graph.squared[order].astype(float), np.inf)
    deaths = np.where(edges[:count, _STATE] == _ALIVE, count, edges[:count, _DEATH])
    pairs = np.column_stack([weights[:count], weights[deaths]])
    return pairs[pairs[:, 1] > pairs[:, 0]]


def _with_more_room(edges: np.ndarray, entries: np.ndarray, progress: np.ndarray) -> np.ndarray:
    """The annotations that are still in use, side by side in a new array."""
    counts = edges[:, _COUNT]
    begins, used = np.cumsum(counts) - counts, int(counts.sum())
    fresh = np.empty(max(len(entries), 3 * used + 4 * len(edges) + 16), np.int32)
    fresh[:used] = entries[np.repeat(edges[:, _BEGIN] - begins, counts) + np.arange(used)]
    edges[:, _BEGIN], progress[1] = begins, used
    return fresh


@inline
def _slot(edges: Array, slots: Array, a: int, b: int) -> int:
    """Where a hash table has the edge between two vertices, or has room for it."""
    ends = (min(a, b) << 16) | max(a, b)
    at = ((ends * 0x9E3779B1) >> 20) & (len(slots) - 1)
    while slots[at] >= 0 and edges[slots[at], _ENDS] != ends:
        at = (at + 1) & (len(slots) - 1)
    return at


@inline
def _root(roots: Array, v: int) -> int:
    while roots[v] != v:
        roots[v] = roots[roots[v]]
        v = roots[v]
    return v


@inline
def _is_current(edges: Array, entries: Array, edge: int) -> bool:
    for i in range(edges[edge, _BEGIN], edges[edge, _BEGIN] + edges[edge, _COUNT]):
        if edges[entries[i], _STATE] != _ALIVE:
            return False
    return True


@inline
def _add_up(edges: Array, entries: Array, edge: int, free: int) -> int:
    """Replace the dead edges in an annotation by their own, which are current.

    Entries from `free` on are not in use. Returns where they begin afterwards.
    """
    begin, count = edges[edge, _BEGIN], whole(0)
    for is_collecting in range(2):
        for i in range(begin, begin + edges[edge, _COUNT]):
            part = entries[i]
            is_alive = edges[part, _STATE] == _ALIVE
            first = i if is_alive else edges[part, _BEGIN]
            for j in range(first, first + (1 if is_alive else edges[part, _COUNT])):
                loop = entries[j]
                if not is_collecting:
                    edges[loop, _ODD] ^= 1
                elif edges[loop, _ODD]:
                    edges[loop, _ODD] = 0
                    entries[free + count] = loop
                    count += 1
    edges[edge, _BEGIN], edges[edge, _COUNT] = free, count
    return free + count


@inline
def _bring_up_to_date(edges: Array, entries: Array, path: Array, progress: Array) -> bool:
    """Make the last row's annotation name only living edges, unless room runs out first."""
    depth = whole(0)
    path[0, 0], path[0, 1] = len(edges) - 1, 0
    while depth >= 0:
        edge, looked_at = path[depth, 0], path[depth, 1]
        if looked_at < edges[edge, _COUNT]:
            path[depth, 1] += 1
            part = entries[edges[edge, _BEGIN] + looked_at]
            if edges[part, _STATE] != _ALIVE and not _is_current(edges, entries, part):
                depth += 1
                path[depth, 0], path[depth, 1] = part, 0
            continue
        if progress[1] + len(edges) + 3 > len(entries):
            return False
        progress[1] = _add_up(edges, entries, edge, progress[1])
        depth -= 1
    return True


@inline
def _kill_youngest(edges: Array, entries: Array, killer: int) -> None:
    begin, count = edges[len(edges) - 1, _BEGIN], edges[len(edges) - 1, _COUNT]
    at = begin
    for i in range(begin, begin + count):
        at = i if entries[i] > entries[at] else at
    youngest = entries[at]
    entries[at] = entries[begin + count - 1]
    edges[youngest, _BEGIN], edges[youngest, _COUNT] = begin, count - 1
    edges[youngest, _STATE], edges[youngest, _DEATH] = _ANNOTATED, killer


@kernel
def _add_edges(
    start: int,
    stop: int,
    edges: Array,
    slots: Array,
    adjacent: Array,
    roots: Array,
    path: Array,
    entries: Array,
    progress: Array,
) -> None:
    """One work item, on a CPU. `progress` has the next edge, and the first free entry.

    It returns early if `entries` is full. Going over an edge's triangles again does no harm.
    """
    last = len(edges) - 1
    for _ in range(first_item(start), stop, item_step()):
        for edge in range(progress[0], last):
            a, b = edges[edge, _ENDS] >> 16, edges[edge, _ENDS] & 0xFFFF
            for word in range(adjacent.shape[1]):
                rest = adjacent[a, word] & adjacent[b, word]
                while rest != 0:
                    v = 64 * word + lowest_bit(rest)
                    rest ^= bit(v)
                    free, count = progress[1], whole(0)
                    if free + 3 > len(entries):
                        return
                    to_a = whole(slots[_slot(edges, slots, a, v)])
                    to_b = whole(slots[_slot(edges, slots, b, v)])
                    for side in (edge, to_a, to_b):
                        if edges[side, _COUNT] > 0 or edges[side, _STATE] == _ALIVE:
                            entries[free + count] = side
                            count += 1
                    is_first = edges[edge, _STATE] == _UNSEEN
                    row = edge if is_first else last
                    edges[row, _BEGIN], edges[row, _COUNT] = free, count
                    edges[edge, _STATE] = _ANNOTATED
                    progress[1] += count
                    if is_first or count == 0:
                        continue
                    if not _bring_up_to_date(edges, entries, path, progress):
                        return
                    if edges[last, _COUNT] > 0:
                        _kill_youngest(edges, entries, edge)
            if edges[edge, _STATE] == _UNSEEN:
                root_a, root_b = _root(roots, a), _root(roots, b)
                edges[edge, _STATE] = _ALIVE if root_a == root_b else _ANNOTATED
                roots[root_a] = root_b
            adjacent[a, b >> 6] |= bit(b)
            adjacent[b, a >> 6] |= bit(a)
            slots[_slot(edges, slots, a, b)] = edge
            progress[0] = edge + 1

"""A graph of a few edges per point whose clique complex has the Rips complex's H1 at every scale.

It holds the edges that can give birth to a loop (those with an empty lune), the edges that can
kill one (those whose lune is in several pieces), and enough earlier edges to fill a triangle on
each. docs/methods.md has the argument; `lunes` has the terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmg_dask.arrays import Array, namespace, to_host
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import bits_below, first_item, item_step, lowest_bit, whole
from pmg_dask.topology.lunes import before, bit, first_in_lune, keep, keep_if_split, may_close_loop

LEVELS = 24
_SAMPLE = np.random.default_rng(0).integers(2**31, size=(2, 1024))


@dataclass(frozen=True)
class Graph:
    """Edges `low` < `high`, sorted by `high` and then `low`, with float32 squared lengths."""

    size: int
    low: np.ndarray
    high: np.ndarray
    squared: np.ndarray


def sparse_graphs(matrix: Array, sizes: np.ndarray) -> list[Graph]:
    """One graph per matrix of float32 squared distances.

    `matrix` has shape (clouds, N, N) with N a multiple of 64 up to 65,536, and is infinite on the
    diagonal and beyond each cloud's size. Any numbering works; centre first is the fastest.
    """
    xp = namespace(matrix)
    clouds, side, _ = matrix.shape
    words = side // 64
    lengths = matrix.view(xp.int32)
    limits = _level_limits(matrix, sizes)
    levels = xp.empty((clouds, LEVELS + 1, side, words), xp.int64)
    _fill_levels(clouds * side * words, lengths, limits, levels)

    kept = xp.zeros((clouds, side, words), xp.uint64)  # CUDA has no atomics for int64
    done = xp.zeros(kept.shape, xp.int64)
    alive = xp.zeros((clouds, LEVELS), xp.int32)
    _keep_births(clouds * LEVELS * side, lengths, levels, kept, alive)
    _keep_deaths(clouds * LEVELS * side, lengths, levels, kept, alive)
    grew = xp.ones(1, xp.int32)
    while grew[0]:
        grew[0] = 0
        _keep_sides(clouds * side, lengths, limits, levels, kept, done, grew)

    octets = done.view(xp.uint8).ravel()
    used = xp.flatnonzero(octets)
    which, place = xp.nonzero((octets[used, None] >> xp.arange(8, dtype=xp.uint8)) & 1)
    found = used[which] * 8 + place
    squared, found = to_host(matrix.ravel()[found]), to_host(found)
    cuts = np.searchsorted(found, np.arange(clouds + 1) * side**2)
    low, high = (found % side).astype(np.uint16), (found // side % side).astype(np.uint16)
    return [
        Graph(int(size), low[i:j], high[i:j], squared[i:j])
        for size, i, j in zip(sizes, cuts, cuts[1:], strict=False)
    ]


def _level_limits(matrix: Array, sizes: np.ndarray) -> Array:
    """Where the levels begin, as float32 bits: quantiles of the lengths, closer among the short.

    The last ends just past the farthest reach of a central vertex, where the complex is a cone.
    """
    xp = namespace(matrix)
    central = matrix[:, : min(16, int(sizes.min()))]
    reach = xp.where(xp.isfinite(central), central, 0).max(axis=2).min(axis=1)
    end = reach.view(xp.int32)[:, None] + 1
    cloud = xp.arange(len(matrix))[:, None]
    i, j = xp.asarray(_SAMPLE[:, None] % sizes[:, None])
    sample = xp.sort(xp.minimum(matrix.view(xp.int32)[cloud, i, j], end), axis=1)
    shares = xp.asarray(np.linspace(0, 1, LEVELS + 1)[1:-1] ** 2)
    inner = sample[cloud, ((sample < end).sum(axis=1)[:, None] * shares).astype(xp.int64)]
    return xp.concatenate([xp.zeros_like(end), inner, end], axis=1)


@kernel
def _fill_levels(start: int, stop: int, lengths: Array, limits: Array, levels: Array) -> None:
    side = levels.shape[2]
    words = levels.shape[3]
    for item in range(first_item(start), stop, item_step()):
        row = item // words
        cloud = row // side
        v = row - cloud * side
        word = item - row * words
        for level in range(LEVELS + 1):
            below = bits_below(lengths[cloud, v], 64 * word, limits[cloud, level])
            levels[cloud, level, v, word] = below


@kernel
def _keep_births(
    start: int, stop: int, lengths: Array, levels: Array, kept: Array, alive: Array
) -> None:
    """Keep the edges with an empty lune, and mark the levels in which a loop may be alive."""
    side = levels.shape[2]
    for item in range(first_item(start), stop, item_step()):
        cloud = item // (LEVELS * side)
        level = item // side % LEVELS
        a = item % side
        shorter = levels[cloud, level]
        within = levels[cloud, level + 1]
        if alive[cloud, level] == 0 and may_close_loop(shorter, a):
            alive[cloud, level] = 1
        for word in range((a >> 6) + 1):
            rest = within[a, word] & ~shorter[a, word] & before(a, word)
            while rest != 0:
                b = 64 * word + lowest_bit(rest)
                rest ^= bit(b)
                v = first_in_lune(lengths[cloud], a, b, within[a], within[b])
                if v < 0:
                    keep(kept[cloud], a, b)
                    alive[cloud, level] = 1
                elif (shorter[a, v >> 6] & bit(v)) != 0:
                    rest &= ~shorter[v, word]  # v is in the lunes of these edges too


@kernel
def _keep_deaths(
    start: int, stop: int, lengths: Array, levels: Array, kept: Array, alive: Array
) -> None:
    side = levels.shape[2]
    for item in range(first_item(start), stop, item_step()):
        cloud = item // (LEVELS * side)
        level = item // side % LEVELS
        a = item % side
        if alive[cloud, level] == 0:
            continue
        shorter = levels[cloud, level]
        within = levels[cloud, level + 1]
        for word in range((a >> 6) + 1):
            rest = within[a, word] & ~shorter[a, word] & before(a, word)
            while rest != 0:
                b = 64 * word + lowest_bit(rest)
                rest ^= bit(b)
                keep_if_split(lengths[cloud], shorter, within, kept[cloud], a, b)


@kernel
def _keep_sides(
    start: int,
    stop: int,
    lengths: Array,
    limits: Array,
    levels: Array,
    kept: Array,
    done: Array,
    grew: Array,
) -> None:
    """Give each kept edge a triangle with a vertex of its lune, adding as few sides as possible."""
    side = levels.shape[2]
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
                    level = whole(1)
                    while limits[cloud, level] <= matrix[a, b]:
                        level += 1
                    within = levels[cloud, level]
                    v = first_in_lune(matrix, a, b, edges[a], within[b])
                    if v < 0:
                        v = first_in_lune(matrix, a, b, within[a], edges[b])
                    if v < 0:
                        v = first_in_lune(matrix, a, b, within[a], within[b])
                    if v >= 0:
                        keep(edges, a, v)
                        keep(edges, b, v)
                        grew[0] = 1
                rest = whole(edges[a, word]) & ~done[cloud, a, word] & before(a, word)

"""Cutting the order of a cloud's edges into levels, and finding the fringe of each.

A *cut* is a place in that order, with a bitset of the edges before it. A level lies between two
cuts, whose bitsets `lunes` calls `shorter` and `within`. The edges at a level's fringe must be
examined one by one, and a narrower level has fewer of them. Where they are many depends on the
cloud: among the shortest edges of a real class, and the longest of one with heavy tails. So a large
cloud begins with a few levels, and its busiest are halved.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from pmg_dask._base.arrays import Array, namespace
from pmg_dask.kernels import inline, kernel
from pmg_dask.kernels.launch import repeat_until_settled
from pmg_dask.kernels.primitives import (
    bits_below,
    count_bits,
    first_item,
    item_step,
    set_bits,
    whole,
)
from pmg_dask.topology.core import joins_core
from pmg_dask.topology.lunes import before, bit

LEVELS = 22
"""More levels mean smaller fringes, and n² bits each. Small clouds do better with fewer."""

_HALVED_FROM = 1280  # points
_FIRST_LEVELS, _HALVED_AT_ONCE = 10, 4  # which must add up to `LEVELS` in some rounds

_SAMPLE = np.random.default_rng(0).integers(2**31, size=(2, 2**14))


class Levels(NamedTuple):
    """Cuts are numbered as they were made."""

    limits: Array  # (clouds, cuts) the rank of the first edge that is not before each
    bitsets: Array  # (clouds, cuts, N, words)
    fringes: Array  # (clouds, cuts, words) of the level that begins at each
    bounds: Array  # (clouds, levels, 2) the cuts at which each level begins and ends, lowest first


def cut_into_levels(matrix: Array, sizes: np.ndarray) -> Levels:
    """The arguments are those of `sparse_graphs`."""
    xp = namespace(matrix)
    clouds, side, _ = matrix.shape
    words = side // 64
    if side < _HALVED_FROM:
        first = depth = min(LEVELS, 8 + words)
    else:
        first, depth = _FIRST_LEVELS, LEVELS
    bitsets = xp.empty((clouds, depth + 1, side, words), xp.int64)
    fringes = xp.zeros((clouds, depth + 1, words), xp.uint64)  # CUDA has no atomics for int64
    workloads = xp.zeros((clouds, depth + 1, side), xp.int32)
    ranks, counts = _sampled_ranks(matrix, sizes)
    cloud = xp.arange(clouds)[:, None]

    # A cut at place t has the share t² of the edges before it.
    places, filled = xp.zeros((clouds, 1)) + xp.arange(first + 1) / first, 0
    while True:
        limits = ranks[cloud, (counts * places**2).astype(xp.int64)]
        _fill(clouds * side, matrix.view(xp.int32), limits, filled, bitsets)
        order = xp.argsort(places, axis=1)
        bounds = xp.stack([order[:, :-1], order[:, 1:]], axis=2)
        _find_fringes(bitsets, bounds, filled, fringes, workloads)
        filled = places.shape[1]
        if filled > depth:
            return Levels(limits, bitsets, fringes, bounds)
        work = workloads[:, :filled].sum(axis=2)[cloud, bounds[:, :, 0]]
        busiest = xp.argsort(-work, axis=1)[:, :_HALVED_AT_ONCE]
        lower, upper = bounds[cloud, busiest].transpose(2, 0, 1)
        fringes[cloud, lower] = workloads[cloud, lower] = 0
        middles = (places[cloud, lower] + places[cloud, upper]) / 2
        places = xp.concatenate([places, middles], axis=1)


def _sampled_ranks(matrix: Array, sizes: np.ndarray) -> tuple[Array, Array]:
    """The ranks of some edges in order, from zero on, and the position of the last that matters.

    That one is just past the farthest reach of a central vertex, where the complex is a cone.
    """
    xp = namespace(matrix)
    central = matrix[:, : min(16, int(sizes.min()))]
    reach = xp.where(xp.isfinite(central), central, 0).max(axis=2).min(axis=1)
    end = (reach.view(xp.int32)[:, None].astype(xp.int64) + 1) << 32
    cloud = xp.arange(len(matrix))[:, None]
    i, j = (xp.asarray(_SAMPLE[:, None, : 4 * matrix.shape[1]]) * xp.asarray(sizes)[:, None]) >> 31
    ranks = matrix.view(xp.int32)[cloud, i, j].astype(xp.int64) << 32 | xp.minimum(i, j) << 16
    ranks[:, :3], ranks[:, -1:] = 0, end
    ranks = xp.sort(xp.minimum(ranks, end), axis=1)
    # A cut falls within one length only where many edges have it, as that is slower to fill.
    lengths = ranks >> 32 << 32
    ranks[:, 3:] = xp.where(lengths[:, 3:] == lengths[:, :-3], ranks[:, 3:], lengths[:, 3:])
    return ranks, (ranks < end).sum(axis=1)[:, None]


def _find_fringes(
    bitsets: Array, bounds: Array, first_new: int, fringes: Array, workloads: Array
) -> None:
    """Of the levels that have a new cut."""
    items = bounds.shape[0] * bounds.shape[1] * bitsets.shape[2]
    # One pass is enough if it ran in order, since each vertex saw the verdict on all earlier ones.
    one_pass = partial(_grow_fringes, items, bitsets, bounds, first_new, fringes, workloads)
    repeat_until_settled(bitsets, one_pass)


@inline
def place_of(item: int, bitsets: Array, bounds: Array) -> tuple[int, int, int, int]:
    """The cloud, the two cuts and the vertex of a work item, which is one vertex in one level."""
    row = item // bitsets.shape[2]
    cloud = row // bounds.shape[1]
    cuts = bounds[cloud, row - cloud * bounds.shape[1]]
    return cloud, cuts[0], cuts[1], item - row * bitsets.shape[2]


@kernel
def _fill(
    start: int, stop: int, lengths: Array, limits: Array, first_new: int, bitsets: Array
) -> None:
    side = bitsets.shape[2]
    for item in range(first_item(start), stop, item_step()):
        cloud = item // side
        v = item - cloud * side
        line = lengths[cloud, v]
        for cut in range(first_new, limits.shape[1]):
            length = limits[cloud, cut] >> 32
            first = (limits[cloud, cut] >> 16) & 0xFFFF  # ties at earlier vertices are below too
            below = bitsets[cloud, cut, v]
            for word in range(bitsets.shape[3]):
                below[word] = bits_below(line, 64 * word, length + whole(v < first))
            for word in range((first + 63) >> 6 if v >= first else whole(0)):
                below[word] |= bits_below(line, 64 * word, length + 1) & before(first, word)


@kernel
def _grow_fringes(
    start: int,
    stop: int,
    bitsets: Array,
    bounds: Array,
    first_new: int,
    fringes: Array,
    workloads: Array,
    changed: Array,
) -> None:
    """A vertex of the fringe has a workload: the number of its edges in the level."""
    if changed[0] == 0:
        return
    for item in range(first_item(start), stop, item_step()):
        cloud, lower, upper, a = place_of(item, bitsets, bounds)
        fringe = fringes[cloud, lower]
        if max(lower, upper) < first_new or (whole(fringe[a >> 6]) & bit(a)) != 0:
            continue
        shorter = bitsets[cloud, lower]
        within = bitsets[cloud, upper]
        if not joins_core(shorter, within, fringe, a):
            set_bits(fringe, a >> 6, bit(a))
            changed[1] = 1
            edges = whole(0)
            for word in range(len(fringe)):
                edges += count_bits(within[a, word] ^ shorter[a, word])
            workloads[cloud, lower, a] = edges

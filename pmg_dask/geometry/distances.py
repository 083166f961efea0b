"""The one distance computation that every measure starts from.

Products are taken in float64 and squared distances kept in float32. Each is then accurate
relative to itself, however close the pair, and distances that are equal in theory tie in practice.
Non-negative floats order like their bits, so the kernels compare them as integers.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmg_dask._base.arrays import Array, namespace, squared_norms, to_host
from pmg_dask.geometry.stacking import Stack
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import bits_below, first_item, item_step, lowest_bit, whole

MERGE_WITHIN = 1e-6
"""Points closer than this share of the diameter are one point.

A few far points do not count towards that diameter, or they would merge all the others.
"""

_BULK = 20  # the diameter that counts is at most this many median distances from the centre

TILE = 1024
DENSE_UP_TO = 8192
"""Larger clouds get an n × n matrix only if their holes are wanted."""

_INFINITY = 0x7F800000
_SQUARE = 16


@dataclass(frozen=True)
class Distances:
    """Squared distances in the stack's units. A point is infinitely far from itself and padding."""

    matrix: Array | None  # (clouds, N, N) float32, N being n rounded up to a multiple of 64
    neighbours: Array  # (clouds, n, k) point numbers, nearest first, ties by given row
    radii: Array  # (clouds, n, k) float32 squared distances to them
    diameters: np.ndarray  # (clouds,) not squared, and in the data's own units
    gram_norms: Array  # (clouds,) the sum of the squares of all the products
    repeated: np.ndarray  # (clouds, n) whether a point coincides with an earlier one


def distance_seconds(n: int, p: int) -> float:
    """Roughly how long one core takes to stack a cloud and find its distances and neighbours."""
    per_call, per_value, per_pair, per_multiplication = 1e-4, 4e-9, 4e-9, 4e-11
    return per_call + per_value * n * p + (per_pair + per_multiplication * p) * n**2


def distance_bytes(n: int, p: int, keep_matrix: bool) -> int:
    """About the most memory that one cloud needs for that."""
    side = n + 63 if keep_matrix or n <= DENSE_UP_TO else TILE
    points, matrix, products = 2 * 8 * n * p, 4 * side**2, 2 * 8 * min(n, TILE) ** 2
    neighbour_lists = 2000 * n
    return points + matrix + products + neighbour_lists


def distances(stacked: Stack, k: int, keep_matrix: bool) -> Distances:
    """Work through the lower triangle tile by tile, keeping each point's `k` nearest."""
    x = stacked.points
    xp = namespace(x)
    clouds, n, _ = x.shape
    dense = keep_matrix or n <= DENSE_UP_TO
    side = -(-n // 64) * 64 if dense else TILE
    out = xp.empty((clouds, side, side), xp.float32)
    out[:, n:] = out[:, :, n:] = xp.inf
    bits = out.view(xp.int32)
    extremes = xp.zeros((clouds, n, 2), xp.int32)  # to earlier points: the nearest and farthest
    extremes[:, :, 0] = _INFINITY
    nearest = xp.full((clouds, n, k), _INFINITY << 32, xp.int64)
    gram_norms = xp.zeros(clouds)
    scales = xp.asarray(stacked.units**-2)

    def offer(tile: Array, top: int, left: int, height: int, width: int) -> None:
        if k:
            _keep_nearest(clouds * height, tile, top, left, height, width, stacked.rows, nearest)

    def mirror() -> None:
        _mirror(clouds * (side // _SQUARE) ** 2, bits)

    for top in range(0, n, TILE):
        for left in range(0, top + 1, TILE):
            gram = x[:, top : top + TILE] @ x[:, left : left + TILE].swapaxes(1, 2)
            _, height, width = gram.shape
            gram_norms += squared_norms(gram.reshape(clouds, -1)) * (1 if left == top else 2)
            _square(
                clouds * height, gram, stacked.norms, scales, top, left, dense, out, bits, extremes
            )
            if dense:
                continue
            if left == top:
                mirror()
            else:
                offer(xp.ascontiguousarray(bits.swapaxes(1, 2)), left, top, width, height)
            offer(bits, top, left, height, width)
    if dense:
        mirror()
        offer(bits, 0, 0, n, n)

    closest, farthest = np.moveaxis(to_host(extremes).view(np.float32), 2, 0)
    spans = farthest.max(axis=1).astype(np.float64)
    bulk = np.maximum(_BULK**2 * stacked.spreads[:, None], to_host(stacked.norms))
    squared_scales = np.minimum(spans[:, None], bulk / stacked.units[:, None] ** 2)
    numbers = xp.empty_like(stacked.rows)
    cloud = xp.arange(clouds)[:, None]
    numbers[cloud, stacked.rows] = xp.arange(n)
    return Distances(
        matrix=out if dense else None,
        neighbours=numbers[cloud[:, :, None], nearest & 0xFFFFFFFF],
        radii=(nearest >> 32).astype(xp.int32).view(xp.float32),
        diameters=np.sqrt(spans) * stacked.units,
        gram_norms=gram_norms,
        repeated=closest <= MERGE_WITHIN**2 * squared_scales,
    )


@kernel
def _square(
    start: int,
    stop: int,
    gram: Array,
    norms: Array,
    scales: Array,
    top: int,
    left: int,
    dense: bool,
    out: Array,
    bits: Array,
    extremes: Array,
) -> None:
    """Turn the part of a tile of products that lies below the diagonal into squared distances."""
    height = gram.shape[1]
    left = max(left, 0)  # tells the compiler that no index wraps around
    shift = left if dense else whole(0)
    for item in range(first_item(start), stop, item_step()):
        cloud = item // height
        point = top + item % height
        row = point if dense else point - top
        width = min(whole(gram.shape[2]), point - left)
        norm = norms[cloud, point]
        scale = scales[cloud]
        for j in range(width):
            squared = norm + norms[cloud, left + j] - 2.0 * gram[cloud, point - top, j]
            out[cloud, row, shift + j] = max(squared, 0.0) * scale
        if left == top:
            bits[cloud, row, row] = _INFINITY
        closest = whole(extremes[cloud, point, 0])
        farthest = whole(extremes[cloud, point, 1])
        for j in range(width):
            closest = min(closest, whole(bits[cloud, row, shift + j]))
            farthest = max(farthest, whole(bits[cloud, row, shift + j]))
        if farthest < _INFINITY:
            extremes[cloud, point, 0] = closest
            extremes[cloud, point, 1] = farthest


@kernel
def _mirror(start: int, stop: int, bits: Array) -> None:
    """Copy the lower triangle to the upper, in squares one cache line wide."""
    across = bits.shape[1] // _SQUARE
    for item in range(first_item(start), stop, item_step()):
        matrix = bits[item // (across * across)]
        top = item // across % across * _SQUARE
        left = item % across * _SQUARE
        for j in range(left, min(left, top) + _SQUARE):
            for i in range(max(top, j + 1), top + _SQUARE):
                matrix[j, i] = matrix[i, j]


@kernel
def _keep_nearest(
    start: int,
    stop: int,
    tile: Array,
    top: int,
    left: int,
    height: int,
    width: int,
    rows: Array,
    nearest: Array,
) -> None:
    """Merge each row of a tile into its point's sorted list of (distance, given row) keys."""
    k = nearest.shape[2]
    last = (width - 1) >> 6
    for item in range(first_item(start), stop, item_step()):
        cloud = item // height
        line = tile[cloud, item % height]
        best = nearest[cloud, top + item % height]
        # Blocks of 64 columns, outwards from the point's own: its neighbours tend to be there.
        home = min(max((top + item % height - left) >> 6, whole(0)), whole(last))
        for turn in range(2 * max(home, last - home) + 1):
            block = home + (turn >> 1) if (turn & 1) == 0 else home - 1 - (turn >> 1)
            if block < 0 or block > last:
                continue
            rest = bits_below(line, 64 * block, min((best[k - 1] >> 32) + 1, whole(_INFINITY)))
            while rest != 0:
                j = 64 * block + lowest_bit(rest)
                rest ^= whole(1) << (j & 63)
                if j >= width:
                    break
                key = (whole(line[j]) << 32) | rows[cloud, left + j]
                if key < best[k - 1]:
                    at = whole(k - 1)
                    while at > 0 and best[at - 1] > key:
                        best[at] = best[at - 1]
                        at -= 1
                    best[at] = key

"""The one distance computation that every measure starts from.

Squared distances are kept in float32, each accurate relative to itself. Products in float64 give
that for any cloud. Products in float32 are twice as fast, and give it for most: the few pairs that
are too near for them are measured from their differences, and a cloud with many such pairs, or with
ties that rounding would break, is reported as `too_fine`.

Non-negative floats order like their bits, so the kernels compare them as integers.
"""

from dataclasses import dataclass

import numpy as np

from pmg_dask._base.arrays import Array, namespace, to_host
from pmg_dask.geometry.stacking import Stack
from pmg_dask.geometry.sums import product, squared_distance
from pmg_dask.geometry.top_k import INFINITY, NO_NEIGHBOUR, keep_nearest
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step, whole, wide

MERGE_WITHIN = 1e-6
"""Points closer than this share of the diameter are one point.

A few far points do not count towards that diameter, or they would merge all the others.
"""

_BULK = 20  # the diameter that counts is at most this many median distances from the centre

NEAR = 1 / 24
"""Float32 rounds a squared distance by some 3e-7 of the sum of the two squared norms.

Above this share of that sum, it is therefore right to about 1e-5.
"""

_NEAREST = 1e-4  # below this share, even the points themselves are too coarse in float32
_NEAR_PAIRS = 16  # for each point, and as many again for each 256 columns of a tile
_TIED = 1e-5  # a relative gap
_TIE_SAMPLE = 64

TILE = 960  # NumPy mirrors a symmetric product, which is slow at a power of two
DENSE_UP_TO = 8192
"""Larger clouds get an n × n matrix only if their holes are wanted."""

_SQUARE = 16


@dataclass(frozen=True)
class Distances:
    """Squared distances in the stack's units. A point is infinitely far from itself and padding."""

    matrix: Array | None  # (clouds, N, N) float32, N being a multiple of 64 from n up
    neighbours: Array  # (clouds, n, k) point numbers, nearest first, ties by given row
    radii: Array  # (clouds, n, k) float32 squared distances to them
    diameters: np.ndarray  # (clouds,) not squared, and in the data's own units
    gram_norms: Array  # (clouds,) the sum of the squares of all the products
    repeated: np.ndarray  # (clouds, n) whether a point coincides with an earlier one
    too_fine: np.ndarray  # (clouds,) whether a cloud needs float64, so that none of this holds


def distance_seconds(n: int, p: int) -> float:
    """Roughly how long one core takes to stack a cloud and find its distances and neighbours."""
    per_call, per_value, per_pair, per_multiplication = 1e-4, 2e-9, 4e-9, 2e-11
    return per_call + per_value * n * p + (per_pair + per_multiplication * p) * n**2


def distance_bytes(n: int, p: int, k: int, keep_matrix: bool) -> int:
    """About the most memory that one cloud needs for that."""
    side = n + 127 if keep_matrix or n <= DENSE_UP_TO else TILE
    points, matrix, products = 12 * n * p, 4 * side**2, 2 * 8 * min(n, TILE) ** 2
    neighbour_lists = (2000 + 56 * k) * n
    return points + matrix + products + neighbour_lists


def distances(stacked: Stack, k: int, keep_matrix: bool) -> Distances:
    """For a stack in float64."""
    between = try_distances(stacked, k, keep_matrix)
    assert between is not None
    return between


def try_distances(stacked: Stack, k: int, keep_matrix: bool) -> Distances | None:
    """Work through the lower triangle tile by tile, keeping each point's `k` nearest.

    It gives up as soon as every cloud has proved too fine for a stack in float32.
    """
    x = stacked.points
    xp = namespace(x)
    clouds, n, _ = x.shape
    dense = keep_matrix or n <= DENSE_UP_TO
    side = -(-n // 64) * 64 if dense else TILE
    side += 64 * (side % 1024 == 0)  # rows a power of two apart crowd each other out of the cache
    out = xp.empty((clouds, side, side), xp.float32)
    out[:, n:] = out[:, :, n:] = xp.inf
    bits = out.view(xp.int32)
    extremes = xp.zeros((clouds, n, 2), xp.int32)  # to earlier points: the nearest and farthest
    extremes[:, :, 0] = INFINITY
    nearest = xp.full((clouds, n, k), NO_NEIGHBOUR, xp.int64)
    squares = xp.zeros((clouds, n))  # of each point's products with earlier ones
    too_fine = xp.zeros(clouds, xp.int32)
    near = NEAR if stacked.is_single else 0.0
    scales = xp.asarray(stacked.units**-2)

    def offer(tile: Array, top: int, left: int, height: int, width: int) -> None:
        if k:
            keep_nearest(tile, top, left, height, width, stacked.rows, nearest)

    def mirror() -> None:
        _mirror(clouds * (side // _SQUARE) ** 2, bits)

    for top in range(0, n, TILE):
        for left in range(0, top + 1, TILE):
            gram = x[:, top : top + TILE] @ x[:, left : left + TILE].swapaxes(1, 2)
            _, height, width = gram.shape
            place = top, left, dense
            sums = x, stacked.norms, scales, near, squares, too_fine
            _square(clouds * height, gram, *place, *sums, out, bits, extremes)
            if near and top == 0:
                _find_ties(clouds, out, xp.asarray(stacked.sizes), too_fine)
            if near and left == top and to_host(too_fine).all():
                return None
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

    closest, farthest = to_host(extremes).view(np.float32).transpose(2, 0, 1)
    spans = farthest.max(axis=1).astype(np.float64)
    bulk = np.maximum(_BULK**2 * stacked.spreads[:, None], to_host(stacked.norms))
    squared_scales = np.minimum(spans[:, None], bulk / stacked.units[:, None] ** 2)
    neighbours = nearest
    if k:
        numbers, cloud = xp.empty_like(stacked.rows), xp.arange(clouds)[:, None]
        numbers[cloud, stacked.rows] = xp.arange(n)
        neighbours = numbers.take((nearest & 0xFFFFFFFF) + n * cloud[:, :, None])
    return Distances(
        matrix=out if dense else None,
        neighbours=neighbours,
        radii=(nearest >> 32).astype(xp.int32).view(xp.float32),
        diameters=np.sqrt(spans) * stacked.units,
        gram_norms=squares.sum(axis=1),
        repeated=closest <= MERGE_WITHIN**2 * squared_scales,
        too_fine=to_host(too_fine) > 0,
    )


@kernel
def _square(
    start: int,
    stop: int,
    gram: Array,
    top: int,
    left: int,
    dense: bool,
    x: Array,
    norms: Array,
    scales: Array,
    near: float,
    squares: Array,
    too_fine: Array,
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
        products = gram[cloud, point - top]
        norm = norms[cloud, point]
        scale = scales[cloud]
        near_pairs = whole(0)
        for j in range(width):
            both = norm + norms[cloud, left + j]
            squared = max(both - 2.0 * products[j], 0.0)
            near_pairs += whole(squared < near * both)
            out[cloud, row, shift + j] = squared * scale
        if near_pairs > _NEAR_PAIRS * (1 + (width >> 8)):
            too_fine[cloud] = 1
        elif near_pairs > 0:
            for j in range(width):
                both = norm + norms[cloud, left + j]
                if both - 2.0 * products[j] < near * both:
                    squared = squared_distance(x[cloud, point], x[cloud, left + j])
                    out[cloud, row, shift + j] = squared * scale
                    if squared > 0.0 and squared < _NEAREST * both:
                        too_fine[cloud] = 1
        squares[cloud, point] += 2.0 * product(products, products, width)
        if left == top:
            bits[cloud, row, row] = INFINITY
            squares[cloud, point] += wide(products[width]) * wide(products[width])
        closest = whole(extremes[cloud, point, 0])
        farthest = whole(extremes[cloud, point, 1])
        for j in range(width):
            closest = min(closest, whole(bits[cloud, row, shift + j]))
            farthest = max(farthest, whole(bits[cloud, row, shift + j]))
        if farthest < INFINITY:
            extremes[cloud, point, 0] = closest
            extremes[cloud, point, 1] = farthest


@kernel
def _find_ties(start: int, stop: int, out: Array, sizes: Array, too_fine: Array) -> None:
    """Rounding must not decide among equally near neighbours. A few points show whether it would.

    By chance, about one in a hundred of a point's sampled distances is this close to another.
    Those of small whole numbers are exact, and so are their ties.
    """
    for cloud in range(first_item(start), stop, item_step()):
        n = min(whole(sizes[cloud]), whole(TILE))
        for quarter in range(1, 5):
            point = (n - 1) * quarter // 4
            line = out[cloud, point]
            count = min(point, whole(_TIE_SAMPLE))
            tied = whole(0)
            for i in range(count):
                low = line[i] * (1.0 - _TIED)
                high = line[i] * (1.0 + _TIED)
                alike = whole(0)
                for j in range(i):
                    alike += (
                        whole(line[j] >= low) & whole(line[j] <= high) & whole(line[j] != line[i])
                    )
                tied += min(alike, whole(1))
            if tied > 1 + (count >> 3):
                too_fine[cloud] = 1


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

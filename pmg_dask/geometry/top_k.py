"""Picking each point's nearest few out of a row of squared distances, given as their bits.

Sorting by insertion mispredicts a branch at every step. Here a cheap limit leaves few more
candidates than are wanted, and each finds its place by counting the smaller ones, 64 at a time.
"""

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import Scratch, inline, kernel
from pmg_dask.kernels.primitives import (
    bits_below,
    count_bits,
    first_item,
    item_step,
    lowest_bit,
    whole,
)

INFINITY = 0x7F800000
NO_NEIGHBOUR = INFINITY << 32


def keep_nearest(
    tile: Array, top: int, left: int, height: int, width: int, rows: Array, nearest: Array
) -> None:
    """Merge each row of a tile into its point's sorted list of (distance, given row) keys."""
    room = Scratch(2, -(-nearest.shape[2] // 64) * 64 + 128)
    _keep_nearest(len(tile) * height, tile, top, left, height, width, rows, room, nearest)


@inline
def _count_below(lengths: Array, count: int, limit: int) -> int:
    total = whole(0)
    for word in range((count + 63) >> 6):
        total += count_bits(bits_below(lengths, 64 * word, limit))
    return total


@inline
def _first_limit(line: Array, width: int, k: int, least: Array) -> int:
    """A length that at least k of the line's do not exceed: the k-th of 64 groups' least."""
    for j in range(64):
        least[j] = line[j] if j < width else INFINITY
    for word in range(1, width >> 6):
        for j in range(64):
            least[j] = min(least[j], line[64 * word + j])
    limit = whole(INFINITY)
    for j in range(64):
        enough = _count_below(least, 64, whole(least[j]) + 1) >= k
        limit = min(limit, whole(least[j]) if enough else limit)
    return limit


@inline
def _settle(lengths: Array, numbers: Array, count: int, best: Array) -> int:
    """Sort the nearest candidates into `best`, and keep those alone. Returns how many they are."""
    k = len(best)
    for j in range(count, (count + 63) & ~63):
        lengths[j] = INFINITY
    for i in range(count):
        length = whole(lengths[i])
        place = _count_below(lengths, count, length)
        if _count_below(lengths, count, length + 1) > place + 1:
            for j in range(count):
                place += whole(lengths[j] == length) & whole(numbers[j] < numbers[i])
        if place < k:
            best[place] = (length << 32) | numbers[i]
    return _restore(lengths, numbers, best)


@inline
def _restore(lengths: Array, numbers: Array, best: Array) -> int:
    count = whole(0)
    while count < len(best) and best[count] < NO_NEIGHBOUR:
        lengths[count] = best[count] >> 32
        numbers[count] = best[count] & 0xFFFFFFFF
        count += 1
    return count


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
    room: Array,
    nearest: Array,
) -> None:
    k = nearest.shape[2]
    lengths = room[first_item(start) - start, 0]
    numbers = room[first_item(start) - start, 1]
    for item in range(first_item(start), stop, item_step()):
        cloud = item // height
        line = tile[cloud, item % height]
        best = nearest[cloud, top + item % height]
        limit = best[k - 1] >> 32
        if limit == INFINITY and k <= 64:
            limit = _first_limit(line, width, k, lengths)
        settled = _restore(lengths, numbers, best)
        count = settled
        for word in range((width + 63) >> 6):
            rest = bits_below(line, 64 * word, min(limit + 1, whole(INFINITY)))
            while rest != 0:
                j = 64 * word + lowest_bit(rest)
                rest ^= whole(1) << (j & 63)
                if j >= width:
                    break
                number = rows[cloud, left + j]
                if ((whole(line[j]) << 32) | number) < best[k - 1]:
                    lengths[count] = line[j]
                    numbers[count] = number
                    count += 1
            if count > len(lengths) - 64:
                settled = _settle(lengths, numbers, count, best)
                count = settled
                limit = min(limit, best[k - 1] >> 32)
        if count > settled:
            _settle(lengths, numbers, count, best)

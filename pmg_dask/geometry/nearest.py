"""Exact nearest neighbours among any number of rows, which are offered block by block.

A float32 product gives a lower bound on each squared distance. Only the pairs that this does not
rule out are measured, in float64 and from their differences. So the answer is that of a float64
search, whatever the blocks, their order or the device.
"""

from __future__ import annotations

import math
import os

import numpy as np

from pmg_dask._base.arrays import Array, namespace, on_gpu, squared_norms, to_host
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import bits_below, first_item, item_step, lowest_bit, whole, wide

NO_ROW = np.iinfo(np.int64).max
"""Fills the end of a list for which too few rows were offered. Its distance is infinite."""

CPU_BLOCK, GPU_BLOCK = (512, 2048), (32768, 4096)
"""The queries and the offered rows of one product."""

_LARGEST = 1e30  # squared length in float32, beyond which a product could overflow
_SMALLEST = 1e-30  # and what underflow could lose


class Nearest:
    """The `k` nearest rows so far for each query. Rows have numbers, and the lower wins a tie.

    Attributes
    ----------
    rows, squared
        Their numbers and squared distances, nearest first, on the queries' device.
    """

    def __init__(self, queries: Array, own_rows: Array, k: int) -> None:
        """A query passes over the row that has its number in `own_rows`."""
        xp = self._xp = namespace(queries)
        self._queries, self._own = _for_kernels(queries), xp.asarray(own_rows, xp.int64)
        self.rows = xp.full((len(queries), k), NO_ROW, xp.int64)
        self.squared = xp.full((len(queries), k), xp.inf)
        self._limits = xp.full(len(queries), xp.inf, xp.float32)  # the last of those, scaled

        # The bounds are tightest near the origin, so that is moved among the queries.
        some = to_host(self._queries[:: max(1, len(queries) // 32)])
        centre = np.median(some, axis=0)
        reach = float(np.median(np.abs(some - centre.astype(np.float64)).max(axis=1))) or 1.0
        self._centre = xp.asarray(centre)
        self._scale = 2.0 ** -min(max(math.frexp(reach)[1], -100), 100)

        # [−2q, 1, |q|²] · [r, |r|², 1] is the squared distance.
        lifted = self._lifted(self._queries)[: len(queries)]
        lifted[:, :-2] *= -2
        lifted[:, -2:] = lifted[:, -2:][:, ::-1].copy()
        self._lifted_queries = lifted

    def offer(self, rows: Array, numbers: Array) -> None:
        """Consider more rows, from any device."""
        xp = self._xp
        height, width = GPU_BLOCK if on_gpu(self.rows) else CPU_BLOCK
        for left in range(0, len(rows), width):
            block = _for_kernels(xp.asarray(rows[left : left + width]))
            block_numbers = xp.asarray(numbers[left : left + width], xp.int64)
            lifted = self._lifted(block)
            for top in range(0, len(self.rows), height):
                part = slice(top, top + height)
                bounds = self._lifted_queries[part] @ lifted.T
                _confirm(
                    len(bounds),
                    bounds.view(xp.int32),
                    self._queries[part],
                    self._own[part],
                    block,
                    block_numbers,
                    self._scale**2,
                    self._limits[part],
                    self._limits[part].view(xp.int32),
                    self.rows[part],
                    self.squared[part],
                )

    def _lifted(self, x: Array) -> Array:
        """[x, |x|², 1] in float32, padded to a multiple of 64 rows.

        Each |x|² is made smaller by as much as rounding could add to a product with that row.
        """
        xp, (n, p) = self._xp, x.shape
        lifted = xp.zeros((-(-n // 64) * 64, p + 2), xp.float32)
        rounding = 4 * (p + 8) * 2.0**-24
        if on_gpu(x) and os.environ.get("CUPY_TF32", "0") != "0":  # inputs then keep 10 bits
            rounding += 2.0**-7
        with np.errstate(all="ignore"):
            lifted[:n, :p] = (x - self._centre) * self._scale
            norms = squared_norms(lifted[:n, :p])
            lifted[:n, p] = norms * max(0.0, 1 - rounding)
        lifted[:n, p + 1] = 1
        if not (tame := norms < _LARGEST).all():
            lifted[:n][~tame] = 0  # its bounds are then 0, and rule nothing out
        return lifted


def among_themselves(x: Array, k: int) -> tuple[Array, Array]:
    """Each row's `k` nearest others, and their squared distances."""
    xp, numbers = namespace(x), np.arange(len(x))
    step = GPU_BLOCK[0] if on_gpu(x) else 8 * CPU_BLOCK[0]
    rows, squared = xp.empty((len(x), k), xp.int64), xp.empty((len(x), k))
    for start in range(0, len(x), step):
        nearest = Nearest(x[part := slice(start, start + step)], numbers[part], k)
        for others in slice(start, None), slice(start):  # rows in order are often near each other
            nearest.offer(x[others], numbers[others])
        rows[part], squared[part] = nearest.rows, nearest.squared
    return rows, squared


def _for_kernels(x: Array) -> Array:
    xp = namespace(x)
    return xp.ascontiguousarray(x, xp.float64 if x.dtype == xp.float64 else xp.float32)


@kernel
def _confirm(
    start: int,
    stop: int,
    bounds: Array,
    queries: Array,
    own: Array,
    block: Array,
    numbers: Array,
    scale: float,
    limits: Array,
    limit_bits: Array,
    rows: Array,
    squared: Array,
) -> None:
    """Measure the pairs whose bound is below the query's limit, and keep the lists sorted.

    Floats are compared as their bits, which a positive limit allows.
    """
    last, width, p = rows.shape[1] - 1, block.shape[0], block.shape[1]
    for i in range(first_item(start), stop, item_step()):
        line = bounds[i]
        for word in range((width + 63) >> 6):
            rest = bits_below(line, 64 * word, limit_bits[i])
            while rest != 0:
                j = 64 * word + lowest_bit(rest)
                rest ^= whole(1) << (j & 63)
                if j >= width:
                    break
                number = numbers[j]
                if line[j] >= limit_bits[i] or number == own[i]:
                    continue
                if squared[i, last] == 0 and number > rows[i, last]:  # among many copies
                    continue

                # Two sums, so that each addition need not wait for the one before.
                even = wide(0.0)
                odd = wide(0.0)
                for half in range(p >> 1):
                    first = wide(queries[i, 2 * half]) - wide(block[j, 2 * half])
                    second = wide(queries[i, 2 * half + 1]) - wide(block[j, 2 * half + 1])
                    even += first * first
                    odd += second * second
                if (p & 1) == 1:
                    first = wide(queries[i, p - 1]) - wide(block[j, p - 1])
                    even += first * first
                distance = even + odd

                at = whole(last + 1)
                while at > 0:
                    before = squared[i, at - 1]
                    if before < distance or (before == distance and rows[i, at - 1] < number):
                        break
                    if at <= last:
                        squared[i, at] = before
                        rows[i, at] = rows[i, at - 1]
                    at -= 1
                if at <= last:
                    squared[i, at] = distance
                    rows[i, at] = number
                    limits[i] = squared[i, last] * scale * 1.000001 + _SMALLEST

"""Lower bounds on squared distances, each from one short float32 product.

A row is *lifted* to [x, |x|², 1], and a query to [−2q, 1, |q|²], so that their product is the
squared distance. Each squared length is made smaller by as much as rounding could add.

Embeddings have most of their spread along a few axes. In place of x, its coordinates on those and
the length of the rest give a shorter product, which is still a lower bound.
"""

from __future__ import annotations

import math

import numpy as np

from pmg_dask._base.arrays import Array, namespace, rounds_to_tf32, squared_norms, to_host
from pmg_dask.geometry.sums import product
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step, wide

_LARGEST = 1e30  # squared length in float32, beyond which a product could overflow
_AXES = (32, 64, 128, 256)
_SAMPLE = 2048  # queries that the axes are found from
_PART = 4096  # rows that are lifted at once


class Bounds:
    """The queries' side of the products. A `width` is a number of axes, or all the features.

    Rows are as `for_kernels` gives them.
    """

    def __init__(self, queries: Array) -> None:
        self._queries, self._xp = queries, namespace(queries)
        self.widths = [queries.shape[1]]
        self._axes: Array = None
        self._lifted_queries: dict[int, Array] = {}

        # The bounds are tightest near the origin, so that is moved among the queries.
        some = to_host(queries[:: max(1, len(queries) // 32)])
        some = (some.view(np.float16) if some.dtype == np.uint16 else some).astype(np.float64)
        centre = np.median(some, axis=0)
        reach = float(np.median(np.abs(some - centre).max(axis=1))) or 1.0
        self._centre = self._xp.asarray(centre)
        self.scale = 2.0 ** -min(max(math.frexp(reach)[1], -100), 100)
        """What all lengths are multiplied by."""

    def multiplications_for_axes(self) -> float:
        """About what `find_axes` costs, or infinity if there are none left to find."""
        (n, p), most = self._queries.shape, self._most_axes()
        if self._axes is not None or not most or n < 4 * most or rounds_to_tf32(self._xp):
            return math.inf
        return (n + 8 * _SAMPLE + 40 * most) * p * most

    def find_axes(self) -> None:
        """Two steps towards the principal axes. Any orthonormal ones would give true bounds."""
        xp, most = self._xp, self._most_axes()
        sample, _ = self._centred(self._queries[:: -(-len(self._queries) // _SAMPLE)])
        sample = to_host(sample)
        sample = sample / np.maximum(np.abs(sample).max(axis=1, keepdims=True), 1)  # tame outliers
        spanning = sample.T @ (sample @ sample[:: len(sample) // most][:most].T)
        axes = np.linalg.qr(spanning.astype(np.float64))[0]
        along = sample @ axes.astype(np.float32)
        turn = np.linalg.eigh((along.T @ along).astype(np.float64))[1]
        self._axes = xp.asarray((axes @ turn[:, ::-1]).astype(np.float32))
        self.widths = [width for width in _AXES if width <= most] + self.widths

    def lift(self, rows: Array, widths: list[int]) -> list[Array]:
        """For each width, the lifted rows, padded to a multiple of 64."""
        xp, (n, p) = self._xp, rows.shape
        x, norms = self._centred(rows)
        along = x @ self._axes if min(widths) < p else None
        found = []
        for width in widths:
            rounding = (p + 8) * 2.0**-24 * (4 if width == p else 4 + 3 * math.sqrt(width))
            rounding += 2.0**-7 if rounds_to_tf32(xp) else 0
            lifted = xp.zeros((-(-n // 64) * 64, width + (2 if width == p else 3)), xp.float32)
            if along is None or width == p:
                lifted[:n, :p] = x
            else:
                lifted[:n, :width] = along[:, :width]
                rest = (norms - squared_norms(along[:, :width])).clip(0) + rounding * norms
                lifted[:n, width] = xp.sqrt(rest)
            lifted[:n, -2] = norms * max(0.0, 1 - rounding)
            lifted[:n, -1] = norms < xp.inf
            lifted[:n][norms == xp.inf] = 0  # its bounds are then 0, and rule nothing out
            found.append(lifted)
        return found

    def of_queries(self, width: int) -> Array:
        if width not in self._lifted_queries:
            columns = width + (2 if width == self._queries.shape[1] else 3)
            lifted = self._xp.empty((len(self._queries), columns), self._xp.float32)
            for top in range(0, len(lifted), _PART):
                part = self._queries[top : top + _PART]
                lifted[top : top + _PART] = as_queries(self.lift(part, [width])[0][: len(part)])
            self._lifted_queries[width] = lifted
        return self._lifted_queries[width]

    def _most_axes(self) -> int:
        return max([0, *(width for width in _AXES if 2 * width <= self._queries.shape[1])])

    def _centred(self, rows: Array) -> tuple[Array, Array]:
        """In float32, with their squared lengths. One that is too long is zeros, and infinite."""
        x, norms = self._xp.empty(rows.shape, np.float32), self._xp.empty(len(rows))
        _centre(len(rows), self._xp.ascontiguousarray(rows), self._centre, self.scale, x, norms)
        if not (tame := norms < _LARGEST).all():
            x[~tame], norms[~tame] = 0, np.inf
        return x, norms


def as_queries(lifted: Array) -> Array:
    """Turn lifted rows into the other side of the product."""
    turned = -2 * lifted
    turned[:, -2:] = lifted[:, -2:][:, ::-1]
    return turned


@kernel
def _centre(
    start: int, stop: int, rows: Array, centre: Array, scale: float, x: Array, norms: Array
) -> None:
    for i in range(first_item(start), stop, item_step()):
        for j in range(len(centre)):
            x[i, j] = (wide(rows[i, j]) - centre[j]) * scale
        norms[i] = product(x[i], x[i], len(centre))

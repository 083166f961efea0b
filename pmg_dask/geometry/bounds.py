"""Lower bounds on squared distances, each from one short float32 product.

A row is *lifted* to [x, |x|², 1], and a query to [−2q, 1, |q|²], so that their product is the
squared distance. Each squared length is made smaller by as much as rounding could add.

Embeddings have most of their spread along a few axes. In place of x, its coordinates on those and
the length of the rest give a shorter product, which is still a lower bound. So does a *rough*
product on a GPU's tensor cores, with more taken off for rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from pmg_dask._base.arrays import Array, namespace, rounds_to_tf32, squared_norms, to_host
from pmg_dask.geometry.sums import product
from pmg_dask.kernels import team_kernel
from pmg_dask.kernels.launch import has_tensor_cores, multiply_on_tensor_cores
from pmg_dask.kernels.primitives import first_item, item_step, member, team_size, wide

_LARGEST = 1e30  # squared length in float32, beyond which a product could overflow
_AXES = (32, 64, 128, 256)
_SAMPLE = 2048  # queries that the axes are found from
_PART = 4096  # rows that are lifted at once
_INFINITE = float("inf")
_TENSOR_CORE_SPEED = 7  # times that of float32, by NVIDIA's figures for the H100


class Form(NamedTuple):
    """One way of taking the products."""

    width: int  # a number of axes, or all the features
    is_rough: bool = False

    @property
    def cost(self) -> float:
        """Of one pair, in multiplications of float32."""
        return self.width / (_TENSOR_CORE_SPEED if self.is_rough else 1)

    def multiply(self, queries: Array, rows: Array, out: Array) -> Array:
        """The bounds, from lifted queries and rows."""
        if self.is_rough:
            multiply_on_tensor_cores(queries, rows, out)
        else:
            namespace(out).matmul(queries, rows.T, out=out)
        return out


class Bounds:
    """The queries' side of the products. Rows are as `for_kernels` gives them.

    Attributes
    ----------
    tightest, cheaper
        The form that rules out the most pairs, and the others that can be used so far.
    """

    def __init__(self, queries: Array) -> None:
        self._queries, self._xp = queries, namespace(queries)
        self._has_tensor_cores = has_tensor_cores(queries)
        self.tightest = Form(queries.shape[1])
        self.cheaper = [Form(queries.shape[1], is_rough=True)] if self._has_tensor_cores else []
        self._axes: Array = None
        self._lifted_queries: dict[Form, Array] = {}

        # The bounds are tightest near the origin, so that is moved among the queries.
        some = to_host(queries[:: max(1, len(queries) // 32)])
        some = (some.view(np.float16) if some.dtype == np.uint16 else some).astype(np.float64)
        centre = np.sort(some, axis=0)[len(some) // 2]  # the medians, sooner than np.median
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
        self.cheaper += [Form(width, self._has_tensor_cores) for width in _AXES if width <= most]

    def lift(self, rows: Array, forms: list[Form]) -> list[Array]:
        """For each form, the lifted rows, padded to a multiple of 64."""
        xp, (n, p) = self._xp, rows.shape
        x, norms = self._centred(rows)
        is_tame = norms < xp.inf  # the others are all zeros, so their bounds rule nothing out
        norms = xp.where(is_tame, norms, 0)
        along = x @ self._axes if any(form.width < p for form in forms) else None
        by_form = []
        for form in forms:
            width = form.width
            rounding = (p + 8) * 2.0**-24 * (4 if width == p else 4 + 3 * math.sqrt(width))
            lifted = xp.zeros((-(-n // 64) * 64, self._columns(form)), xp.float32)
            if along is None or width == p:
                lifted[:n, :p] = x
            else:
                lifted[:n, :width] = along[:, :width]
                rest = (norms - squared_norms(along[:, :width])).clip(0) + rounding * norms
                lifted[:n, width] = xp.sqrt(rest)
            if form.is_rough or rounds_to_tf32(xp):
                # Each input loses up to 2⁻¹⁰ of itself, which is 3 × 2⁻¹⁰ of the two squared
                # lengths in all, and sums are cut off instead of rounded.
                rounding = 2.0**-8 + 2 * rounding
            lifted[:n, -2] = norms * max(0.0, 1 - rounding)
            lifted[:n, -1] = is_tame
            by_form.append(lifted)
        return by_form

    def of_queries(self, form: Form) -> Array:
        if form not in self._lifted_queries:
            lifted = self._xp.empty((len(self._queries), self._columns(form)), self._xp.float32)
            for top in range(0, len(lifted), _PART):
                part = self._queries[top : top + _PART]
                lifted[top : top + _PART] = as_queries(self.lift(part, [form])[0][: len(part)])
            self._lifted_queries[form] = lifted
        return self._lifted_queries[form]

    def _columns(self, form: Form) -> int:
        """Tensor cores are at full speed only on rows of a multiple of 16 bytes."""
        columns = form.width + (2 if form.width == self._queries.shape[1] else 3)
        return -(-columns // 4) * 4 if form.is_rough else columns

    def _most_axes(self) -> int:
        return max([0, *(width for width in _AXES if 2 * width <= self._queries.shape[1])])

    def _centred(self, rows: Array) -> tuple[Array, Array]:
        """In float32, with their squared lengths. One that is too long is zeros, and infinite."""
        x, norms = self._xp.empty(rows.shape, np.float32), self._xp.empty(len(rows))
        _centre(len(rows), self._xp.ascontiguousarray(rows), self._centre, self.scale, x, norms)
        return x, norms


def as_queries(lifted: Array) -> Array:
    """Turn lifted rows into the other side of the product."""
    turned = -2 * lifted
    turned[:, -2:] = lifted[:, -2:][:, ::-1]
    return turned


@team_kernel
def _centre(
    start: int, stop: int, rows: Array, centre: Array, scale: float, x: Array, norms: Array
) -> None:
    for i in range(first_item(start), stop, item_step()):
        for j in range(member(), len(centre), team_size()):
            x[i, j] = (wide(rows[i, j]) - centre[j]) * scale
        norm = product(x[i], x[i], len(centre))
        norms[i] = norm if norm < _LARGEST else _INFINITE
        if not norm < _LARGEST:
            for j in range(member(), len(centre), team_size()):
                x[i, j] = 0.0

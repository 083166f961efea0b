"""Intrinsic dimension at each point: maximum likelihood, and Amsaleg et al.'s TLE.

The penalty in `models` runs the `@inline` formulas here on torch tensors.
"""

from pmg_dask._base.arrays import Array, namespace
from pmg_dask.geometry.neighbourhoods import Neighbourhoods, load
from pmg_dask.kernels import Scratch, inline, lane_kernel
from pmg_dask.kernels.primitives import (
    Real,
    first_item,
    gather,
    item_step,
    lane_items,
    log,
    private,
    real,
    scatter,
    sqrt,
    where,
)

CUTOFF = 1e-4
_FACTORS = 32  # pairs multiplied under one logarithm: CUTOFF ** 64 still fits a float64
_RADII = 6  # ratios of float32 numbers multiplied under one logarithm
EQUIDISTANT = 1e-6  # a mean log ratio this small is float32 rounding


def local_dimensions(around: Neighbourhoods, k: int) -> Array:
    """Rows `mle` and `tle`, one column per point; NaN where all k neighbours are equally far."""
    out = namespace(around.radii).empty((2, len(around)))
    _dimensions(len(around), *around.tables(), Scratch(k + 2, k), *out)
    return out


def local_mle(around: Neighbourhoods, k: int) -> Array:
    """The first of those rows, which needs no distances between neighbours."""
    out = namespace(around.radii).empty((1, len(around)))
    _mle(len(around), around.radii, k, out[0])
    return out


@inline
def measurement(near: Real, far: Real, between: Real) -> Real:
    """TLE's s for neighbours at squared distances `near` and `far`, in a ball of radius 1."""
    q = near + between - far
    return 2.0 * between / (sqrt(q * q + 4.0 * between * (1.0 - near)) + q)


@inline
def reflected(near: Real, far: Real, between: Real) -> Real:
    """The squared distance between two neighbours once one is mirrored through the point."""
    return 2.0 * (near + far) - between


@inline
def estimate(count: Real, logs: Real) -> Real:
    """The dimension from `count` measurements, given the sum of their logarithms."""
    return -2.0 * count / logs


@inline
def _radial(radii: Array, k: int, point: Real) -> Real:
    """The sum of the logarithms of a point's squared distances over the k-th."""
    inverse = 1.0 / gather(radii, point, k - 1)
    total = real(0.0)
    product = real(1.0)
    for i in range(k - 1):
        product *= gather(radii, point, i) * inverse
        if i == k - 2 or i % _RADII == _RADII - 1:
            total += log(product)
            product = real(1.0)
    # A negative number's square root is NaN on both devices.
    return where(total < -EQUIDISTANT * k, total, sqrt(real(-1.0)))


@lane_kernel
def _mle(start: int, stop: int, radii: Array, k: int, mle: Array) -> None:
    for item in range(first_item(start), stop, item_step()):
        point = lane_items(item, len(mle))
        scatter(mle, point, estimate(real(k), _radial(radii, k, point)))


@lane_kernel
def _dimensions(
    start: int,
    stop: int,
    table: Array,
    rows: Array,
    columns: Array,
    radii: Array,
    scratch: Array,
    mle: Array,
    tle: Array,
) -> None:
    v = private(scratch)
    k = v.shape[1]
    for item in range(first_item(start), stop, item_step()):
        point = lane_items(item, len(mle))
        load(table, rows, columns, radii, point, v)
        radial = _radial(radii, k, point)
        paired = real(0.0)
        count = real(k)
        for i in range(k):
            product = real(1.0)
            for j in range(k):
                if j != i:
                    between = v[max(i, j), min(i, j)]
                    s = measurement(v[k, i], v[k, j], between)
                    t = measurement(v[k, i], v[k, j], reflected(v[k, i], v[k, j], between))
                    # A NaN, from a reflection that lands on a neighbour, fails the test too.
                    usable = where(s >= CUTOFF, t, 0.0) >= CUTOFF
                    product *= where(usable, s * t, 1.0)
                    count += where(usable, 1.0, 0.0)
                if j == k - 1 or j % _FACTORS == _FACTORS - 1:
                    paired += log(product)
                    product = real(1.0)
        scatter(mle, point, estimate(real(k), radial))
        scatter(tle, point, estimate(count, paired + radial))

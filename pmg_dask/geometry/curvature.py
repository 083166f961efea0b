"""Curvature at each point, from quadrics h ≈ ½ oᵀθo fitted to its neighbours.

The tangent coordinates o and the height h are the neighbours' principal coordinates, which the
eigenvectors of their centred Gram matrix give directly. The fits use those unit eigenvectors as
they are, which keeps them well conditioned, and rescale θ afterwards.
"""

from pmg_dask._base.arrays import Array, namespace
from pmg_dask.geometry.linalg import NEARLY_ZERO, determinant, dot, least_squares, top_eigenpairs
from pmg_dask.geometry.neighbourhoods import Neighbourhoods, load
from pmg_dask.kernels import Scratch, inline, lane_kernel
from pmg_dask.kernels.primitives import (
    Real,
    Reals,
    exp,
    fabs,
    first_item,
    item_step,
    lane_items,
    log,
    private,
    real,
    scatter,
    sqrt,
    where,
    whole,
)

RANK_CUTOFF = 1e-6
"""Eigenvalues below this share of the largest do not count towards a neighbourhood's rank."""

_THIN = 3e-3  # of the largest eigenvalue: a smaller one would drown in float32's rounding
_ASIDE = 8.0  # standard deviations from its neighbours, at which a point's own fit would too
_MOST_IN_SINGLE = 6  # tangent dimensions, whose determinant stays in its range

LEAST_PIVOT = 1e-3
"""A fit is degenerate if the neighbours hardly tell one of its terms from the others.

This is the squared length that must be left of each quadratic term, times k. Real classes leave
from 0.003 up, and sparse rows next to nothing, which gives a θ in the thousands.
"""

LEAST_SPREAD = 1e-3
"""It is also degenerate if the neighbours' variance is below this share of their squared radius.

The point is then far from all of them, and their surface says nothing of it.
"""


def local_curvatures(around: Neighbourhoods, k: int, m: int, fixed: bool) -> Array:
    """Eight rows, one column per point, for a tangent dimension of at most (or `fixed` at) `m`.

    They are the size of the paper's fit; the centred fit's size, quality and det θ; the m that
    was used; the centred fit's trace θ / m and concavity; and 1 where float32 is enough.
    θ is in units of the neighbourhood's radius.

    A neighbourhood with no direction left for a height is flat, and gets zeros. Where the
    fit is degenerate, the first row is NaN.
    """
    out = namespace(around.radii).empty((8, len(around)))
    terms = (m + 1) * (m + 2) // 2 + 1
    shapes = (k + 2, k), (2, m + 1), (m + 2, k), (4, k), (terms, k), (terms, terms), (m, m)
    scratch = [Scratch(*shape) for shape in shapes]
    is_rough = around.is_rough and m <= _MOST_IN_SINGLE
    kernel = _curvatures.in_single() if is_rough else _curvatures
    kernel(len(around), *around.tables(), m if fixed else 1, *scratch, out)
    return out


@inline
def _centre(v: Reals) -> Real:
    """Turn `load`'s distances into products about the neighbours' mean, over their trace.

    Row k becomes the point's products with its neighbours, up to a constant. Returns the trace.
    """
    k = v.shape[1]
    means = v[k + 1]
    total = real(0.0)
    for i in range(k):
        means[i] = real(0.0)
        for j in range(i):
            means[i] += v[i, j]
            means[j] += v[i, j]
    for i in range(k):
        means[i] *= 1.0 / k
        total += means[i]
    scale = 1.0 / total
    overall = total / k
    for i in range(k):
        v[k, i] = (means[i] - v[k, i]) * scale
        for j in range(i + 1):
            v[i, j] = (means[i] + means[j] - overall - v[i, j]) * scale
    return 0.5 * total


@inline
def _fit(axes: Reals, m: Real, centred: bool, columns: Reals, factor: Reals, theta: Reals) -> Real:
    """Fit θ to the last row of `axes`, and return the residual sum of squares.

    Axes from m on are zero, and θ is the identity there. A `centred` fit has a constant and linear
    terms as well.
    """
    most = theta.shape[0]
    k = axes.shape[1]
    n = whole(0)
    if centred:
        for i in range(k):
            columns[0, i] = real(1.0)
            for a in range(most):
                columns[a + 1, i] = axes[a, i]
        n += most + 1
    at = n
    for a in range(most):
        for b in range(a + 1):
            for i in range(k):
                columns[n, i] = axes[a, i] * axes[b, i]
            n += 1
    for i in range(k):
        columns[n, i] = axes[most + 1, i]
    residual = least_squares(columns, n, factor)
    for a in range(most):
        for b in range(a):
            theta[a, b] = factor[n, at + b]
            theta[b, a] = factor[n, at + b]
        theta[a, a] = where(m > a, 2.0 * factor[n, at + a], 1.0)
        at += a + 1
    return residual


@inline
def _least_pivot(factor: Reals, m: Real, most: int) -> Real:
    """After a centred `_fit`, the least that was left of a quadratic term in use."""
    least = real(1.0)
    column = whole(most + 1)
    for a in range(most):
        for _ in range(a + 1):
            inverse = factor[column, column]  # of the length that was left, or 0 for none
            pivot = where(inverse > 0.0, 1.0 / (inverse * inverse), 0.0)
            least = where(where(m > a, pivot, 1.0) < least, pivot, least)
            column += 1
    return least


@lane_kernel
def _curvatures(
    start: int,
    stop: int,
    table: Array,
    rows: Array,
    columns: Array,
    radii: Array,
    least: int,
    gram_space: Array,
    spectrum_space: Array,
    axes_space: Array,
    eigen_space: Array,
    design_space: Array,
    factor_space: Array,
    theta_space: Array,
    out: Array,
) -> None:
    v = private(gram_space)
    values = private(spectrum_space)[0]
    origin = private(spectrum_space)[1]
    axes = private(axes_space)
    theta = private(theta_space)
    most = theta.shape[0]
    k = v.shape[1]
    height = axes[most + 1]
    for item in range(first_item(start), stop, item_step()):
        point = lane_items(item, out.shape[1])
        load(table, rows, columns, radii, point, v)
        trace = _centre(v)
        top_eigenpairs(v, values, axes, private(eigen_space))

        is_coarse = where(values[most] > _THIN * values[0], 1.0, 0.0)
        m = real(0.0)
        for a in range(1, most + 1):
            m += where(values[a] > RANK_CUTOFF * values[0], 1.0, 0.0)
        bent = m >= least
        spread = real(0.0)  # the height's eigenvalue
        lift = real(0.0)  # the point's own height
        for i in range(k):
            height[i] = real(0.0)
        for a in range(most + 1):
            place = dot(axes[a], v[k], k) / values[a]
            origin[a] = where(m > a, place, 0.0)
            is_coarse = where(place * place * k < _ASIDE * _ASIDE, is_coarse, 0.0)
            lift = where(m == a, place, lift)
            spread = where(m == a, values[a], spread)
            for i in range(k):
                height[i] = where(m == a, axes[a, i], height[i])
                axes[a, i] = where(m > a, axes[a, i], 0.0)
        stretch = real(1.0)  # takes det θ from unit eigenvectors to a ball of radius 1
        for a in range(most):
            stretch *= where(m > a, sqrt(spread / trace) / values[a], 1.0)

        firmness = real(0.0)  # at least 1 unless the fit is degenerate
        for fit in range(2):
            residual = _fit(axes, m, fit == 0, private(design_space), private(factor_space), theta)
            bending = real(0.0)
            squares = real(NEARLY_ZERO)
            for a in range(most):
                bending += where(m > a, theta[a, a] / values[a], 0.0)
                for b in range(most):
                    square = theta[a, b] * theta[a, b] / (values[a] * values[b])
                    squares += where(m > max(a, b), square, 0.0)
            det = determinant(theta) * stretch
            size = where(bent, exp(log(fabs(det)) / m), 0.0)
            if fit == 1:  # a negative number's square root is NaN on both devices
                scatter(out[0], point, where(firmness >= 1.0, size, sqrt(real(-1.0))))
                scatter(out[7], point, where(firmness >= 1.0, is_coarse, 0.0))
            else:
                firmness = _least_pivot(private(factor_space), m, most) * (k / LEAST_PIVOT)
                firmness = where(trace > LEAST_SPREAD * k, firmness, 0.0)
                firmness = where(bent, firmness, 1.0)
                scatter(out[1], point, size)
                quality = 1.0 - residual * (k - m - 1.0) / (k - (m + 1.0) * (m + 2.0) / 2.0)
                scatter(out[2], point, where(bent, quality, 0.0))
                for a in range(most):  # turn the normal so that trace θ ≥ 0
                    det *= where(where(m > a, bending, 0.0) < 0.0, -1.0, 1.0)
                scatter(out[3], point, where(bent, det, 0.0))
                scatter(out[4], point, m)
                scatter(out[5], point, where(bent, fabs(bending) * sqrt(spread / trace) / m, 0.0))
                scatter(out[6], point, where(bent, fabs(bending) / sqrt(m * squares), 0.0))
                for i in range(k):  # the paper's fit has its origin at the point
                    height[i] -= lift
                    for a in range(most):
                        axes[a, i] -= origin[a]

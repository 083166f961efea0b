"""Small dense linear algebra for lane kernels: every item takes the same steps."""

from pmg_dask.kernels import inline
from pmg_dask.kernels.primitives import Real, Reals, by_precision, fabs, real, sqrt, where

NEARLY_ZERO = 1e-36
_INVERSE_ITERATIONS = 3

# Each for float64, and for float32.
_BISECTIONS, _FEWER_BISECTIONS = 34, 24  # eigenvalues to 6e-11 of the trace, or to 6e-8
_TINY_PIVOT, _SMALL_PIVOT = 1e-15, 1e-8
_DEPENDENT, _NEARLY_DEPENDENT = 1e-10, 1e-6  # of a column's squared length


@inline
def dot(x: Reals, y: Reals, n: int) -> Real:
    """Four sums, so that each addition need not wait for the one before."""
    first = real(0.0)
    second = real(0.0)
    third = real(0.0)
    fourth = real(0.0)
    for block in range(n >> 2):
        i = 4 * block
        first += x[i] * y[i]
        second += x[i + 1] * y[i + 1]
        third += x[i + 2] * y[i + 2]
        fourth += x[i + 3] * y[i + 3]
    for i in range(max(n, 0) & ~3, n):
        first += x[i] * y[i]
    return (first + second) + (third + fourth)


@inline
def add_multiple(x: Reals, factor: Real, y: Reals, n: int) -> None:
    for i in range(n):
        x[i] += factor * y[i]


@inline
def _pivot(x: Real) -> Real:
    least = by_precision(_TINY_PIVOT, _SMALL_PIVOT)
    return where(fabs(x) < least, least, x)


@inline
def _tridiagonalise(a: Reals, diagonal: Reals, beside: Reals, p: Reals) -> None:
    """Householder reduction of a lower triangle, whose row i becomes the i-th reflector.

    `beside[i]` couples i - 1 and i. A reflector u has |u|² = 2, or is zero.
    """
    for i in range(len(diagonal) - 1, 0, -1):
        u = a[i]
        diagonal[i] = u[i]
        length = sqrt(dot(u, u, i))
        beside[i] = where(u[i - 1] < 0.0, length, 0.0 - length)
        half = length * (length + fabs(u[i - 1]))
        scale = where(half > NEARLY_ZERO, 1.0 / sqrt(half), 0.0)
        u[i - 1] -= beside[i]
        for j in range(i):
            u[j] *= scale
        for j in range(i):
            row = a[j]
            weight = u[j]
            total = row[j] * weight
            for c in range(j):
                total += row[c] * u[c]
                p[c] += row[c] * weight
            p[j] = total
        add_multiple(p, -0.5 * dot(p, u, i), u, i)
        for j in range(i):
            row = a[j]
            weight = u[j]
            total = p[j]
            for c in range(j + 1):
                row[c] = row[c] - weight * p[c] - total * u[c]
    diagonal[0] = a[0, 0]
    beside[0] = real(0.0)


@inline
def _bisect(diagonal: Reals, beside: Reals, values: Reals, pivots: Reals, above: Reals) -> None:
    """The largest eigenvalues, all in [0, 1], by Sturm counts. Their divisions overlap."""
    wanted = len(values)
    step = real(0.25)
    for c in range(wanted):
        values[c] = real(0.5)
    for _ in range(by_precision(_BISECTIONS, _FEWER_BISECTIONS) - 1):
        for c in range(wanted):
            pivots[c] = real(1.0)
            above[c] = real(0.0)
        for i in range(len(diagonal)):
            coupling = beside[i] * beside[i] + NEARLY_ZERO  # so that a zero pivot gives no NaN
            for c in range(wanted):
                pivot = diagonal[i] - values[c] - coupling / pivots[c]
                pivots[c] = pivot
                above[c] += where(pivot >= 0.0, 1.0, 0.0)
        for c in range(wanted):
            values[c] += where(above[c] > c, step, 0.0 - step)
        step *= 0.5


@inline
def top_eigenpairs(a: Reals, values: Reals, vectors: Reals, work: Reals) -> None:
    """The leading eigenpairs of a positive semi-definite k × k lower triangle of trace 1.

    `a` is overwritten. `work` has shape (4, k). Eigenvectors come from inverse iteration on the
    tridiagonal form, kept orthogonal so that equal eigenvalues get different vectors.
    """
    k = work.shape[1]
    diagonal = work[0]
    beside = work[1]
    inverse = work[2]
    _tridiagonalise(a, diagonal, beside, work[2])
    _bisect(diagonal, beside, values, work[2], work[3])
    for c in range(len(values)):
        x = vectors[c]
        previous = real(0.0)
        for i in range(k):
            previous = 1.0 / _pivot(diagonal[i] - values[c] - beside[i] * beside[i] * previous)
            inverse[i] = previous
            x[i] = real((((i + 3) * (i + 7 * c + 5) * 2654435761) & 1023) - 511.5)
        for _ in range(_INVERSE_ITERATIONS):
            for i in range(1, k):
                x[i] -= beside[i] * inverse[i - 1] * x[i - 1]
            x[k - 1] *= inverse[k - 1]
            for i in range(k - 2, -1, -1):
                x[i] = (x[i] - beside[i + 1] * x[i + 1]) * inverse[i]
            for earlier in range(c):
                add_multiple(x, 0.0 - dot(x, vectors[earlier], k), vectors[earlier], k)
            scale = 1.0 / sqrt(dot(x, x, k) + NEARLY_ZERO)
            for i in range(k):
                x[i] *= scale
    for i in range(1, k):
        for c in range(len(values)):
            add_multiple(vectors[c], 0.0 - dot(vectors[c], a[i], i), a[i], i)


@inline
def least_squares(columns: Reals, n: int, factor: Reals) -> Real:
    """Fit `columns[n]` by the n before it, and return the residual sum of squares.

    The coefficients land in `factor[n]`. A column that depends on earlier ones gets 0. This is a
    Cholesky solution of the normal equations, so the columns should be of similar size.
    """
    k = columns.shape[1]
    rest = real(0.0)
    for i in range(n + 1):
        row = factor[i]
        for j in range(i):
            row[j] = (dot(columns[i], columns[j], k) - dot(row, factor[j], j)) * factor[j, j]
        squared = dot(columns[i], columns[i], k)
        rest = squared - dot(row, row, i)
        least = by_precision(_DEPENDENT, _NEARLY_DEPENDENT) * squared
        row[i] = where(rest > least, 1.0 / sqrt(rest), 0.0)
    for i in range(n - 1, -1, -1):
        factor[n, i] *= factor[i, i]
        add_multiple(factor[n], 0.0 - factor[n, i], factor[i], i)
    return rest


@inline
def determinant(a: Reals) -> Real:
    """The determinant of a square matrix, which Givens rotations overwrite."""
    n = a.shape[0]
    product = real(1.0)
    for j in range(n):
        for i in range(j + 1, n):
            length = sqrt(a[j, j] * a[j, j] + a[i, j] * a[i, j])
            cosine = where(length > 0.0, a[j, j] / length, 1.0)
            sine = where(length > 0.0, a[i, j] / length, 0.0)
            for c in range(j, n):
                upper = a[j, c]
                a[j, c] = cosine * upper + sine * a[i, c]
                a[i, c] = cosine * a[i, c] - sine * upper
        product *= a[j, j]
    return product

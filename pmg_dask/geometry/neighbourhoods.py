"""The distances within each point's neighbourhood, which dimension and curvature read."""

from collections.abc import Iterator
from dataclasses import dataclass

from pmg_dask._base.arrays import Array, namespace, on_gpu
from pmg_dask.geometry.distances import Distances
from pmg_dask.geometry.stacking import Stack
from pmg_dask.kernels import inline
from pmg_dask.kernels.primitives import Real, Reals, gather, real


@dataclass(frozen=True)
class Neighbourhoods:
    """For point x, neighbours i and j are `table[rows[x, i], columns[x, j]]` apart, squared."""

    table: Array  # float32
    rows: Array  # (points, k)
    columns: Array  # (points, k)
    radii: Array  # (points, k) squared distances from the point
    is_rough: bool  # whether they come from products in float32

    def __len__(self) -> int:
        return len(self.radii)

    def tables(self) -> tuple[Array, Array, Array, Array]:
        """The leading arguments of `load`."""
        return self.table, self.rows, self.columns, self.radii


def neighbourhoods(stacked: Stack, distances: Distances) -> Iterator[Neighbourhoods]:
    """Every point of the stack, padding included, in order and in blocks of bounded size."""
    xp = namespace(stacked.points)
    clouds, n, k = distances.neighbours.shape
    radii = distances.radii.reshape(-1, k)
    if distances.matrix is not None:
        side = distances.matrix.shape[1]
        rows = (xp.arange(clouds)[:, None, None] * side + distances.neighbours).reshape(-1, k)
        table, columns = distances.matrix.reshape(-1, side), distances.neighbours.reshape(-1, k)
        yield Neighbourhoods(table, rows, columns, radii, stacked.is_single)
        return
    step = max(1, (2**26 if on_gpu(radii) else 2**20) // (k * max(k, stacked.points.shape[2])))
    for cloud, x in enumerate(stacked.points):
        for start in range(0, n, step):
            around = x[distances.neighbours[cloud, start : start + step]]
            around -= x[start : start + step, None]
            gram = around @ around.swapaxes(1, 2) / stacked.units[cloud] ** 2
            norms = gram.diagonal(axis1=1, axis2=2)
            table = (norms[:, :, None] + norms[:, None, :] - 2 * gram).astype(xp.float32)
            slots = xp.arange(len(table) * k).reshape(-1, k)
            block = distances.radii[cloud, start : start + step]
            yield Neighbourhoods(table.reshape(-1, k), slots, slots % k, block, stacked.is_single)


@inline
def load(table: Array, rows: Array, columns: Array, radii: Array, point: Real, v: Reals) -> Real:
    """Fill `v`, of shape (k + 2, k), with a point's squared distances over the k-th, and return it.

    The lower triangle gets the distances between neighbours, and row k those from the point.
    """
    k = v.shape[1]
    radius = gather(radii, point, k - 1)
    inverse = 1.0 / radius
    for i in range(k):
        v[k, i] = gather(radii, point, i) * inverse
        v[k + 1, i] = gather(columns, point, i)
        row = gather(rows, point, i)
        for j in range(i):
            v[i, j] = gather(table, row, v[k + 1, j]) * inverse
        v[i, i] = real(0.0)
    v[k, k - 1] = real(1.0)
    return radius

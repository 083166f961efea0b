"""Several clouds in one padded array, ready for the distance product."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from pmg_dask._base.arrays import Array, copy_into, for_kernels, to_host
from pmg_dask.errors import InputError
from pmg_dask.geometry.sums import product
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step, whole, wide

_INFINITE = float("inf")
_FAR_ORIGIN = 30  # times the median distance from the central point
_REACH = {4: 1e8, 8: 1e70}  # by the size of a float: within this, fourth powers stay in range


@dataclass(frozen=True)
class Stack:
    """Clouds of at most n points, each numbered from its centre outwards.

    That numbering lets the searches for neighbours and for edges end early.
    """

    points: Array  # (clouds, n, p) float32 or float64, relative to the origins
    origins: Array  # (clouds, p) float64: the central point of each cloud
    means: Array  # (clouds, p) relative to them, and of the points' type
    norms: Array  # (clouds, n) float64 squared lengths; infinite for padding
    rows: Array  # (clouds, n) the row at which each point was given
    sizes: np.ndarray  # (clouds,)
    units: np.ndarray  # (clouds,) a power of two near the diameter: distances are in this unit
    spreads: np.ndarray  # (clouds,) the median squared distance from the central point

    @property
    def is_single(self) -> bool:
        return bool(self.points.dtype == np.float32)


def stack(clouds: Sequence[Array], xp: ModuleType, single: bool = False) -> Stack:
    """Move non-empty, finite clouds of one width to the device of `xp`.

    With `single`, the points are float32, unless they are too large or too small for that.
    """
    sizes = np.array([len(cloud) for cloud in clouds])
    given = _pad(clouds, int(sizes.max()), xp)
    count, n, p = given.shape
    on_device = xp.asarray(sizes)
    x = xp.empty(given.shape, xp.float32 if single else xp.float64)
    origins, norms = xp.empty((count, p)), xp.empty((count, n))
    rows = xp.arange(count * n).reshape(count, n) % n
    _gather(count * n, given, rows, on_device, x, norms, origins)
    reach = np.sqrt(to_host(xp.where(rows < on_device[:, None], norms, 0).max(axis=1)))
    limit = _REACH[x.itemsize]
    if not np.all((reach > 1 / limit) & (reach < limit)):
        if single:
            return stack(clouds, xp)
        if np.any(reach[(reach <= 1 / limit) | (reach >= limit)]):
            raise InputError("distances must lie between 1e-70 and 1e70: rescale the embeddings")

    cloud, weights = xp.arange(count), xp.ones((count, 1, n), x.dtype)
    for _ in range(2):
        means = (weights @ x)[:, 0] / on_device[:, None].astype(x.dtype)
        centres = x[cloud, _nearness(x, norms, means).argmin(axis=1)]
        order = xp.argsort(_nearness(x, norms, centres), axis=1)
        rows, means = rows[cloud[:, None], order], means - centres
        away = norms[cloud, order[:, 0]]
        _gather(count * n, given, rows, on_device, x, norms, origins)
        away, spreads = to_host(xp.stack([away, norms[cloud, on_device // 2]]))
        # An origin that was far from most of the points has cost the order its precision.
        if not (away > _FAR_ORIGIN**2 * spreads).any():
            break
    units = np.ldexp(1.0, np.frexp(reach)[1])
    return Stack(x, origins, means, norms, rows, sizes, units, spreads)


def _nearness(x: Array, norms: Array, targets: Array) -> Array:
    """Squared distances to each cloud's target, less its own squared length."""
    return norms - 2 * (x @ targets[:, :, None])[:, :, 0]


def _pad(clouds: Sequence[Array], n: int, xp: ModuleType) -> Array:
    """The clouds in one array. What lies past the end of each is never read."""
    if len(clouds) == 1:
        padded = xp.asarray(clouds[0])[None]
    else:
        dtype = np.result_type(*{cloud.dtype for cloud in clouds})
        padded = xp.empty((len(clouds), n, clouds[0].shape[1]), dtype)
        for target, cloud in zip(padded, clouds, strict=True):
            copy_into(target[: len(cloud)], cloud)
    return for_kernels(padded)


@kernel
def _gather(
    start: int,
    stop: int,
    given: Array,
    rows: Array,
    sizes: Array,
    x: Array,
    norms: Array,
    origins: Array,
) -> None:
    """Each cloud's rows in this order, less the first of them. Padding becomes zeros."""
    n = x.shape[1]
    for item in range(first_item(start), stop, item_step()):
        cloud = item // n
        point = item - cloud * n
        is_padding = point >= sizes[cloud]
        origin = given[cloud, rows[cloud, 0]]
        row = given[cloud, rows[cloud, whole(0) if is_padding else point]]
        moved = x[cloud, point]
        for j in range(x.shape[2]):
            moved[j] = wide(row[j]) - wide(origin[j])
        norms[cloud, point] = _INFINITE if is_padding else product(moved, moved, x.shape[2])
        if point == 0:
            for j in range(x.shape[2]):
                origins[cloud, j] = wide(origin[j])

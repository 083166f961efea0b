"""Several clouds in one padded array, ready for the distance product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from pmg_dask._base.arrays import Array, copy_into, namespace, on_gpu, squared_norms, to_host
from pmg_dask.errors import InputError
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step

_FAR_ORIGIN = 30  # times the median distance from the central point

with np.errstate(invalid="ignore"):
    _HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float64)


@dataclass(frozen=True)
class Stack:
    """Clouds of at most n points, each numbered from its centre outwards.

    That numbering lets the searches for neighbours and for edges end early.
    """

    points: Array  # (clouds, n, p) float64, relative to the origins
    origins: Array  # (clouds, p) a point of each cloud, as a rule its first given row
    means: Array  # (clouds, p) relative to them
    norms: Array  # (clouds, n) squared lengths; infinite for padding
    rows: Array  # (clouds, n) the row at which each point was given
    sizes: np.ndarray  # (clouds,)
    units: np.ndarray  # (clouds,) a power of two near the diameter: distances are in this unit
    spreads: np.ndarray  # (clouds,) the median squared distance from the central point


def stack(clouds: Sequence[Array], xp: ModuleType) -> Stack:
    """Move non-empty, finite clouds of one width to the device of `xp`."""
    sizes = np.array([len(cloud) for cloud in clouds])
    n = int(sizes.max())
    given = _pad(clouds, n, xp)
    padding = xp.asarray(np.arange(n) >= sizes[:, None])
    origins = given[:, 0].copy()
    x = _from_first_row(given)
    norms, means, rows, spreads = _arrange(x, sizes, padding)
    cloud = xp.arange(len(clouds))
    # Products about an origin that is far from most of the points would lose their precision.
    if (to_host(norms[cloud, rows[:, 0]]) > _FAR_ORIGIN**2 * spreads).any():
        origins = given[cloud, rows[:, 0]]
        xp.subtract(given, origins[:, None].astype(xp.float64), out=x)
        x[padding] = 0
        norms, means, rows, spreads = _arrange(x, sizes, padding)
    reach = np.sqrt(to_host(xp.where(padding, 0, norms).max(axis=1)))
    units = np.ldexp(1.0, np.frexp(reach)[1])
    order = cloud[:, None] * n + rows
    points = x.reshape(-1, x.shape[2]).take(order, axis=0)
    return Stack(points, origins, means, norms.take(order), rows, sizes, units, spreads)


def _arrange(x: Array, sizes: np.ndarray, padding: Array) -> tuple[Array, Array, Array, np.ndarray]:
    """A stack's `norms` in the given order, and its `means`, `rows` and `spreads`."""
    xp = namespace(x)
    with np.errstate(over="ignore"):
        norms = squared_norms(x)
    reach = np.sqrt(to_host(norms.max(axis=1)))
    if not np.all((reach == 0) | ((reach > 1e-70) & (reach < 1e70))):
        raise InputError("distances must lie between 1e-70 and 1e70: rescale the embeddings")
    norms[padding] = xp.inf

    def nearness(target: Array) -> Array:
        """Squared distances to the target, less its own squared length."""
        return norms - 2 * (x @ target[:, :, None])[:, :, 0]

    cloud = xp.arange(len(x))
    weights = xp.asarray(np.ones((len(x), 1, x.shape[1])) / sizes[:, None, None])
    means = (weights @ x)[:, 0]
    centre = nearness(means).argmin(axis=1)
    to_centre = nearness(x[cloud, centre])
    rows = xp.argsort(to_centre, axis=1)
    middle = rows[cloud, xp.asarray(sizes // 2)]
    return norms, means, rows, to_host(to_centre[cloud, middle] + norms[cloud, centre]).clip(0)


def _pad(clouds: Sequence[Array], n: int, xp: ModuleType) -> Array:
    """Fill each cloud up with its first row, which `stack` turns into zeros."""
    if len(clouds) == 1:
        return xp.asarray(clouds[0])[None]
    dtype = np.result_type(*{cloud.dtype for cloud in clouds})
    padded = xp.empty((len(clouds), n, clouds[0].shape[1]), dtype)
    for target, cloud in zip(padded, clouds, strict=True):
        copy_into(target[: len(cloud)], cloud)
        if len(cloud) < n:
            target[len(cloud) :] = target[0]
    return padded


def _from_first_row(given: Array) -> Array:
    """The clouds in float64, each moved so that its first row is the origin."""
    xp = namespace(given)
    x = xp.empty(given.shape)
    if given.dtype != np.float16 or on_gpu(given):
        return xp.subtract(given, given[:, :1].astype(xp.float64), out=x)
    _widen(x.shape[0] * x.shape[1], np.ascontiguousarray(given).view(np.uint16), _HALVES, x)
    return x


@kernel
def _widen(start: int, stop: int, codes: Array, values: Array, x: Array) -> None:
    """Looking float16 up in a table is several times faster than NumPy's conversion."""
    for item in range(first_item(start), stop, item_step()):
        cloud = item // x.shape[1]
        row = item % x.shape[1]
        for j in range(x.shape[2]):
            x[cloud, row, j] = values[codes[cloud, row, j]] - values[codes[cloud, 0, j]]

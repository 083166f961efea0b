"""From a class to the clouds that are measured: screened, normalised, of a common size, or null."""

import math
import zlib

import numpy as np

from pmg_dask._base.arrays import Array, namespace, to_host
from pmg_dask.geometry.shape import gaussian_like
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo, Sees


def count_draws(n: int, size: int, settings: Settings) -> int:
    return min(settings.draws, math.ceil(n / size))


def samples(cloud: Array, info: CloudInfo, sees: Sees, settings: Settings) -> list[Array]:
    """What a step sees of a class."""
    if sees is Sees.STORED:
        return [cloud]
    if info.left_out:
        usable = np.delete(np.arange(len(cloud)), np.frombuffer(info.left_out, "<u4"))
        cloud = cloud[namespace(cloud).asarray(usable)]
    if settings.normalize:
        cloud, _ = normalized(cloud)
    if info.half:
        cloud = _half(cloud, info, settings)
    size = min(info.size, len(cloud))
    if size == len(cloud) and sees is Sees.DRAWS:
        return [cloud]
    rng = np.random.default_rng([settings.random_seed, zlib.crc32(info.label.encode())])
    drawn = _draw(cloud, size, count_draws(len(cloud), size, settings), rng)
    return [gaussian_like(to_host(x), rng) for x in drawn] if sees is Sees.NULL else drawn


def unit_rows(cloud: Array) -> Array:
    """Rows of length 1, in float64. A row of zeros stays as it is."""
    xp = namespace(cloud)
    cloud = cloud.astype(xp.float64)
    lengths = xp.linalg.norm(cloud, axis=1, keepdims=True)
    cloud /= xp.where(lengths > 0, lengths, 1)
    return cloud


def normalized(cloud: Array) -> tuple[Array, np.ndarray]:
    """Rows of length 1, and which of the given rows they are.

    A row of zeros has no direction, and is left out. A cloud of nothing else becomes one point.
    """
    xp, cloud = namespace(cloud), unit_rows(cloud)
    rows = np.flatnonzero(to_host(cloud.any(axis=1)))
    if len(rows) == len(cloud):
        return cloud, rows
    return (cloud[xp.asarray(rows)], rows) if len(rows) else (cloud[:1], np.zeros(1, int))


def _half(cloud: Array, info: CloudInfo, settings: Settings) -> Array:
    """Halves 1 and 2 share no row, nor do 3 and 4, and so on."""
    split, side = divmod(info.half - 1, 2)
    seed = [settings.random_seed, zlib.crc32(info.label.encode()), split + 1]
    rows = np.random.default_rng(seed).permutation(_outwards(cloud))
    size = max(1, len(rows) // 2)
    return cloud[namespace(cloud).asarray(np.sort(rows[-size:] if side else rows[:size]))]


def _draw(cloud: Array, size: int, count: int, rng: np.random.Generator) -> list[Array]:
    order = _outwards(cloud)
    picks = [np.sort(rng.choice(order, size, replace=False)) for _ in range(count)]
    return [cloud[namespace(cloud).asarray(rows)] for rows in picks]


def _outwards(cloud: Array) -> np.ndarray:
    """The rows by their distance from the mean. Samples pick from this, so order plays no part."""
    xp = namespace(cloud)
    centred = cloud - cloud.mean(axis=0, dtype=xp.float64)
    return to_host(xp.argsort(xp.einsum("ij,ij->i", centred, centred)))

"""From a class to the clouds that are measured: screened, normalised, of a common size, or null."""

from __future__ import annotations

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
    size = min(info.size, len(cloud))
    if size == len(cloud) and sees is Sees.DRAWS:
        return [cloud]
    rng = np.random.default_rng([settings.random_seed, zlib.crc32(info.label.encode())])
    drawn = _draw(cloud, size, count_draws(len(cloud), size, settings), rng)
    return [gaussian_like(to_host(x), rng) for x in drawn] if sees is Sees.NULL else drawn


def normalized(cloud: Array) -> tuple[Array, np.ndarray]:
    """Rows of length 1, and which of the given rows they are.

    A row of zeros has no direction, and is left out. A cloud of nothing else becomes one point.
    """
    xp = namespace(cloud)
    cloud = cloud.astype(xp.float64)
    lengths = xp.linalg.norm(cloud, axis=1, keepdims=True)
    cloud /= xp.where(lengths > 0, lengths, 1)
    rows = np.flatnonzero(to_host(lengths))
    if len(rows) == len(cloud):
        return cloud, rows
    return (cloud[xp.asarray(rows)], rows) if len(rows) else (cloud[:1], np.zeros(1, int))


def _draw(cloud: Array, size: int, count: int, rng: np.random.Generator) -> list[Array]:
    """Draws pick ranks of distance from the mean, so row order plays no part."""
    xp = namespace(cloud)
    centred = cloud - cloud.mean(axis=0, dtype=xp.float64)
    order = to_host(xp.argsort(xp.einsum("ij,ij->i", centred, centred)))
    picks = [np.sort(rng.choice(order, size, replace=False)) for _ in range(count)]
    return [cloud[xp.asarray(rows)] for rows in picks]

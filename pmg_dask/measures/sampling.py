"""From a class to the clouds that are measured: normalised, of a common size, or null."""

from __future__ import annotations

import math
import statistics
import zlib
from collections.abc import Sequence

import numpy as np

from pmg_dask._base.arrays import Array, namespace, to_host
from pmg_dask.geometry.shape import gaussian_like
from pmg_dask.measures.builtin import STEPS
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import ClassStep, CloudInfo, Sees


def common_size(sizes: Sequence[int], settings: Settings) -> int | None:
    """The size at which a run's classes are compared, since the measures grow with size.

    By default it is the smallest class's, leaving aside classes under a quarter of the median, and
    those too small for a measure that the median class allows.
    """
    if settings.sample_size != "equal":
        return None if settings.sample_size == "all" else settings.sample_size
    median = statistics.median_high(sizes)
    needs = [step.points_needed(settings) for step in STEPS if isinstance(step, ClassStep)]
    floor = max([median / 4, *(need for need in needs if need <= median)])
    return min(size for size in sizes if size >= floor)


def count_draws(n: int, size: int, settings: Settings) -> int:
    return min(settings.draws, math.ceil(n / size))


def samples(cloud: Array, info: CloudInfo, sees: Sees, settings: Settings) -> list[Array]:
    """What a step sees of a class."""
    if sees is Sees.STORED:
        return [cloud]
    if settings.normalize:
        cloud = normalized(cloud)
    if info.size == len(cloud) and sees is Sees.DRAWS:
        return [cloud]
    rng = np.random.default_rng([settings.random_seed, zlib.crc32(info.label.encode())])
    drawn = _draw(cloud, info.size, count_draws(len(cloud), info.size, settings), rng)
    return [gaussian_like(to_host(x), rng) for x in drawn] if sees is Sees.NULL else drawn


def normalized(cloud: Array) -> Array:
    """Rows of length 1. A row of zeros has no direction, and stays at the origin."""
    xp = namespace(cloud)
    cloud = cloud.astype(xp.float64)
    lengths = xp.linalg.norm(cloud, axis=1, keepdims=True)
    cloud /= xp.where(lengths > 0, lengths, 1)
    return cloud


def _draw(cloud: Array, size: int, count: int, rng: np.random.Generator) -> list[Array]:
    """Draws pick ranks of distance from the mean, so row order plays no part."""
    xp = namespace(cloud)
    centred = cloud - cloud.mean(axis=0, dtype=xp.float64)
    order = to_host(xp.argsort(xp.einsum("ij,ij->i", centred, centred)))
    picks = [np.sort(rng.choice(order, size, replace=False)) for _ in range(count)]
    return [cloud[xp.asarray(rows)] for rows in picks]

"""Choosing k from the data."""

import math
from collections.abc import Sequence

import numpy as np

from pmg_dask._base.arrays import Array, to_host
from pmg_dask.errors import InputError
from pmg_dask.measures import engine
from pmg_dask.measures.builtin import DIMENSION
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo

CANDIDATES = (7, 10, 14, 20, 28, 40, 56, 80)
_CLASSES = 8
_POINTS = 2000


def choose_k(clouds: Sequence[Array], settings: Settings) -> int:
    """The candidate around which TLE changes least, in these clouds.

    Small k is biased by noise, and large k by curvature. One k serves every class, so that they
    stay comparable.
    """
    sample = [to_host(x) for x in clouds]
    size = min(_POINTS, *map(len, sample))
    ks = [k for k in CANDIDATES if 2 * k <= size]
    if len(ks) < 3:
        raise InputError(f"k = 'auto' needs classes of {2 * CANDIDATES[2]} points, not {size}")
    estimates = []
    for k in ks:
        trial = settings.model_copy(update={"k": k, "draws": 1})
        results = engine.run(sample, [CloudInfo(size)] * len(sample), [DIMENSION], trial)
        outcomes = [engine.finish(DIMENSION, each[DIMENSION.name][0]) for each in results]
        estimates.append([outcome.values.get("tle", np.nan) for outcome in outcomes])
    logs = np.log(estimates)
    changes = np.nansum(np.abs(logs[2:] - logs[:-2]), axis=1)
    return ks[1 + int(changes.argmin())]


def representatives[T](classes: Sequence[T], sizes: Sequence[int]) -> list[T]:
    """A few classes, evenly spread among those of at least the median size."""
    median = np.median(sizes)
    large = [each for each, size in zip(classes, sizes, strict=True) if size >= median]
    return large[:: math.ceil(len(large) / _CLASSES)]
